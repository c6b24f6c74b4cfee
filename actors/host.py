"""The host owns turns and their scopes. Read it from `_take_turn` down to see a whole turn.

Nothing here asks whether it has been cancelled. Each `ask` runs its handler inside the turn's
scopes, so a cancel or the deadline unwinds whichever stage is at work.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TypeVar

import trio
from attrs import frozen

from nunchi_actors.actors.approvals import Approvals, AskApprovers
from nunchi_actors.actors.messages import (
    DELETED,
    STOPPED,
    Anchor,
    Authorize,
    AwaitOutlet,
    Compose,
    DependOn,
    HostNote,
    Judge,
    ObservationNote,
    Open,
    Perform,
    Recheck,
    Refresh,
    Review,
    ReviewSession,
    Revisit,
)
from nunchi_actors.actors.pacing import Pacing
from nunchi_actors.actors.schedule import Schedule
from nunchi_actors.actors.seat import Seat
from nunchi_actors.actors.sitting import Sitting
from nunchi_actors.contract import Decision, Wake
from nunchi_actors.errors import BackendError, JournalError, TurnError
from nunchi_actors.kernel import (
    ActorDown,
    Mailbox,
    Ticket,
    Work,
    attempt,
    commit_point,
    plain_exceptions,
)
from nunchi_actors.ports import Action, Post, Propose, Wait
from nunchi_actors.rules.routing import wake_attention, wakes
from nunchi_actors.rules.snapshot import View, shared_fields
from nunchi_actors.rules.vetting import cited_ids, vet

T = TypeVar("T")

_UNFINISHED = ("cancelled", "timed-out", "error", "limited")


@frozen
class Mailboxes:
    observation: Mailbox[ObservationNote]
    executor: Mailbox[None]
    attention: Mailbox[None]
    participant: Mailbox[None]
    host: Mailbox[HostNote]


class Host:
    def __init__(
        self,
        seat: Seat,
        boxes: Mailboxes,
        work: Work,
        typing: Callable[[], Awaitable[None]] | None,
        ask_approvers: AskApprovers,
    ) -> None:
        self._seat = seat
        self._boxes = boxes
        self._typing = typing
        self._pacing = Pacing(seat)
        self._schedule = Schedule(work)
        self._approvals = Approvals(seat, work, boxes.executor, ask_approvers, self._schedule.add)
        self._seen: int | None = None  # The position up to which news has been dealt with.
        self._opened = 0  # The position up to which news has had its turn.
        self._last_outcome: str | None = None

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._pacing.restore()
        with self._schedule:
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._take_turns, name="turns")
                await self._boxes.host.serve(handle=self._on_notes, task_status=task_status)

    async def _on_notes(self, notes: Sequence[HostNote]) -> None:
        for note in notes:
            if isinstance(note, Anchor):
                self._pacing.heard_news(note.mention)
            self._schedule.add(note)

    async def _take_turns(self) -> None:
        while True:
            due = await self._schedule.next()
            with due.ticket, due.ticket.scope:
                if anchor := await self._reason_to_look(due):
                    await self._pacing.wait_for_the_moment(self._opened)
                    await self._take_turn(anchor)

    async def _reason_to_look(self, due: HostNote) -> Anchor | None:
        if isinstance(due, Anchor):
            return due if due.revisit or due.position > self._opened else None
        if self._seat.sessions:
            with suppress(ActorDown):  # The next turn checks again.
                await self._boxes.participant.ask(ReviewSession())
        # One person's delete must not cost the others in that turn their answer.
        return Anchor(due.ticket) if self._last_outcome == "cancelled" else None

    async def _take_turn(self, anchor: Anchor) -> None:
        sitting = Sitting(self._seat, self._boxes.observation)
        log, seconds = sitting.log, self._seat.agent.turn_seconds
        deadline, view = trio.current_time() + seconds, None
        try:
            # Outside the deadline, so that even a turn that is late from the start is recorded.
            view = await sitting.look(Open(log, self._seen, anchor.revisit))
            with sitting, trio.move_on_at(deadline):
                if view is not None and (decision := await self._attend(sitting, anchor, view)):
                    await self._respond(sitting, anchor, view, decision)
            log.settle("timed-out", f"the turn did not reach its commit point in {seconds:g} s")
        except BackendError as error:
            log.settle("timed-out" if error.code == "timeout" else "error", str(error))
        except TurnError as error:
            log.settle("error", f"rejected: {error}")
        except (ActorDown, JournalError) as error:
            log.settle("error", str(error))
        except trio.Cancelled as cancel:
            log.settle("cancelled", DELETED if cancel.reason == DELETED else STOPPED)
            raise
        finally:
            log.settle("cancelled", STOPPED)
            self._last_outcome = log.outcome if view else None
            if view and not anchor.revisit and log.outcome in _UNFINISHED:
                self._seen = view.since  # Its news is still news for the next turn.
            if record := log.close(sitting.take_receipt()):
                self._pacing.record(record)
                self._seat.report(record)

    async def _attend(self, sitting: Sitting, anchor: Anchor, view: View) -> Decision | None:
        """The decision, if it wakes the agent."""
        log, journal = sitting.log, self._seat.log.journal
        anchor.ticket.event_ids = (view.trigger_event_id,)
        if anchor.revisit is None:
            self._seen = self._opened = view.through
        if journal.failure:
            await journal.flush()  # Spend nothing on a turn that could not act.
        if not anchor.result and (limit := self._pacing.limit(view)):
            log.settle("limited", limit)
            return None
        facts = self._pacing.facts(view, asked_again=anchor.has_waited)
        call = Judge(log, view, facts, bool(anchor.result), self._pacing.standing_refusal())
        attended = await self._boxes.attention.ask(call)
        if not call.bypass:
            self._pacing.answered("attention", attended.failure)
        if wakes(attended.decision, self._seat.agent.attention_policy):
            return attended.decision
        if attended.failure:
            log.settle(
                "error", f"attention failed, and error_action is NO_WAKE: {attended.failure}"
            )
        log.settle("suppressed", "; ".join(log.measures["reasons"]))
        return None

    async def _respond(
        self, sitting: Sitting, anchor: Anchor, view: View, decision: Decision
    ) -> None:
        looks_again = self._seat.manners.look_again
        about = (*getattr(decision, "evidence_event_ids", ()), *view.new_event_ids[::-1])
        began = trio.current_time()
        first = view = view if sitting.is_current else await sitting.look(Refresh(view, about))
        action = await self._compose(sitting, anchor, view, decision, draft=None)
        look_seconds, is_outlet_ready = trio.current_time() - began, False
        if looks_again and isinstance(action, Post):
            # Before the review, so that what is said during an outage counts as news.
            is_outlet_ready = await self._boxes.executor.ask(AwaitOutlet())
        review = await self._review(sitting, anchor.ticket, view, action)
        if looks_again and review and review.has_news and _has_time_for(look_seconds):
            sitting.log.measures["looked_again"], is_outlet_ready = True, False
            keep = (*cited_ids(action), *about)
            view = await sitting.look(Refresh(view, keep, second_look=True))
            action = await self._compose(sitting, anchor, view, decision, draft=action)
            review = await self._review(sitting, anchor.ticket, view, action)
        if review and not all(review.cited.values()):
            sitting.log.settle("cancelled", DELETED)
            return
        if looks_again and not anchor.result:
            self._seen = self._opened = view.through  # So this news starts no second turn.
            sitting.count_as_judged(first.new_event_ids + view.new_event_ids)
        depend_on = partial(self._depend_on, anchor.ticket, view)
        await self._act(sitting, action, review, depend_on, is_outlet_ready=is_outlet_ready)
        if isinstance(action, Wait) and anchor.revisit is None:
            await commit_point()
            seconds = self._seat.manners.wait_seconds
            revisit = Revisit(view.trigger_event_id, waited_on=(first.since, view.through))
            self._schedule.add_later(self._nursery, revisit, seconds)

    async def _compose(
        self, sitting: Sitting, anchor: Anchor, view: View, decision: Decision, draft: Action | None
    ) -> Action | None:
        seat, log = self._seat, sitting.log
        sitting.show(view.packet)
        attention = wake_attention(decision, {event.id for event in view.packet.events})
        fields = shared_fields(view, log.request_id, seat.identity, seat.place)
        call = Compose(
            log=log,
            wake=Wake(**fields, attention=attention),
            view=view,
            facts=self._pacing.facts(view, asked_again=anchor.has_waited),
            draft=draft,
            result=anchor.result,
            services=sitting,
            continuation=sitting.continuation,
            held=sitting.held,
        )
        answer = await self._while_typing(lambda: self._boxes.participant.ask(call))
        if isinstance(answer, BackendError):
            self._pacing.answered("participant", answer)
            raise answer
        self._pacing.answered("participant", None)
        sitting.continuation.was_shown(sitting.shown)
        action = vet(answer, sitting.shown, view.trigger_event_id)
        log.measures["action_kind"] = action.kind if action else "silence"
        return action

    async def _while_typing(self, compose: Callable[[], Awaitable[T]]) -> T:
        if self._typing is None:
            return await compose()
        with plain_exceptions():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(attempt, self._typing)
                answer = await compose()
                nursery.cancel_scope.cancel()
        return answer

    async def _review(
        self, sitting: Sitting, ticket: Ticket, view: View, action: Action | None
    ) -> Review | None:
        if not (cited := cited_ids(action)):
            return None
        # First, so that no delete can slip between observation's answer and the ticket.
        ticket.event_ids = (view.trigger_event_id, *cited)
        if sitting.is_current and not isinstance(action, Propose) and view.holds(cited):
            return None
        review = await self._boxes.observation.ask(Recheck(view, cited))
        ticket.event_ids = (view.trigger_event_id, *(id for id in cited if review.cited[id]))
        return review

    async def _depend_on(self, ticket: Ticket, view: View, event_ids: tuple[str, ...]) -> None:
        ticket.event_ids += event_ids
        review = await self._boxes.observation.ask(Recheck(view, event_ids))
        if not all(review.cited.values()):
            ticket.scope.cancel(DELETED)
            await trio.lowlevel.checkpoint()

    async def _act(
        self,
        sitting: Sitting,
        action: Action | None,
        review: Review | None,
        depend_on: DependOn,
        *,
        is_outlet_ready: bool,
    ) -> None:
        log, executor, continuation = sitting.log, self._boxes.executor, sitting.continuation
        if action is None or isinstance(action, Wait):
            if continuation.has_fork:
                await executor.ask(Perform(log, continuation, None))
            else:
                log.settle("silent")
            return
        if receipt := sitting.take_receipt():
            log.receipt(receipt)
        if not isinstance(action, Propose):
            await executor.ask(Perform(log, continuation, action, is_outlet_ready))
            return
        origin = review and review.cited[action.origin_event_id]
        assert origin
        with ExitStack() as staged:
            call = Authorize(
                log=log,
                continuation=continuation,
                proposal=action,
                origin=origin,
                attachments=sitting.attachments,
                held=staged,
                may_wait=self._approvals.has_space,
                depend_on=depend_on,
            )
            if waiting := await executor.ask(call):
                self._approvals.adopt(self._nursery, waiting, log, staged)


def _has_time_for(seconds: float) -> bool:
    """A second look that runs out of time would lose an answer that is ready."""
    return trio.current_effective_deadline() - trio.current_time() > seconds
