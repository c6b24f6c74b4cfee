"""The host's waiting proposals. They alone outlive their turn, each in a scope of its own."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

import trio

from nunchi_actors.actors.desk import Posting
from nunchi_actors.actors.messages import Anchor, Complete, Revisit, Waiting
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import dump
from nunchi_actors.errors import BackendError
from nunchi_actors.journal import UNANSWERED, TurnLog
from nunchi_actors.kernel import ActorDown, Mailbox, Ticket, Work, attempt, commit_point
from nunchi_actors.ports import Approval, Ruling
from nunchi_actors.rules.guard import GRANT_SECONDS, TOO_MANY

logger = logging.getLogger(__name__)

AskApprovers = Callable[[Approval], Awaitable[None]]
_SETTLED = ("sent", "failed", "unavailable", "unknown")


class Approvals:
    def __init__(
        self,
        seat: Seat,
        work: Work,
        executor: Mailbox[None],
        ask_approvers: AskApprovers,
        schedule: Callable[[Anchor], None],
    ) -> None:
        self._seat = seat
        self._work = work
        self._executor = executor
        self._ask_approvers = ask_approvers
        self._schedule = schedule
        self._count = 0

    @property
    def has_space(self) -> bool:
        authorization = self._seat.agent.authorization
        limit = authorization.max_waiting if authorization else 0
        return self._count < limit and not self._seat.desk.is_full

    def adopt(
        self, nursery: trio.Nursery, waiting: Waiting, log: TurnLog, staged: ExitStack
    ) -> None:
        """Take a proposal, and what it staged, from a turn that has not been cancelled."""
        assert self._seat.agent.authorization
        if not self.has_space:  # Other rooms have taken the last places since the check.
            log.settle("denied", f"policy-deny: {TOO_MANY}")
            return
        approval = waiting.approval
        log.settle("awaiting-approval", f"{approval.capability} waits as {approval.id}")
        ticket = self._work.issue(background=True)
        ticket.event_ids = (approval.origin.id, *waiting.staged.event_ids)
        ticket.scope.deadline = (
            trio.current_time() + self._seat.agent.authorization.approval_seconds
        )
        held = staged.pop_all()
        posting = held.enter_context(self._seat.desk.posted(approval, self._seat.log))
        self._count += 1
        nursery.start_soon(self._wait, waiting, posting, ticket, log, held, name="approval")

    async def _wait(
        self, waiting: Waiting, posting: Posting, ticket: Ticket, log: TurnLog, held: ExitStack
    ) -> None:
        refusal = None
        with held:
            try:
                with ticket.scope:
                    await self._await_answer(posting)
                    log.reopen()
                    refusal = await self._act(waiting, posting, ticket, log)
            except ActorDown as error:
                log.settle("error", str(error))
            finally:
                self._count -= 1
                self._end(posting, ticket, log, refusal)

    async def _await_answer(self, posting: Posting) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._notify, posting.approval)
            await posting.answered.wait()
            nursery.cancel_scope.cancel()
        await commit_point()  # An answer does not beat a deadline that has already passed.

    async def _notify(self, approval: Approval) -> None:
        failure = await attempt(partial(self._ask_approvers, approval))
        if isinstance(failure, BackendError):
            logger.warning("the approvers of %s were not told: %s", approval.id, failure.detail)

    async def _act(
        self, waiting: Waiting, posting: Posting, ticket: Ticket, log: TurnLog
    ) -> Ruling | None:
        if not posting.approved:
            log.note("approval-denied", posting.approver_id)
            log.settle("denied", f"{posting.approver_id} denied it")
            return None
        ticket.to_foreground()
        ticket.scope.deadline = trio.current_time() + GRANT_SECONDS
        refusal = await self._executor.ask(Complete(log, waiting, posting.approver_id))
        if log.outcome in _SETTLED:
            approval = waiting.approval
            result = {
                "capability": approval.capability,
                "resource": dump(approval.resource),
                "origin_event_id": approval.origin.id,
                "status": log.outcome,
                "detail": log.detail,
            }
            report = self._work.issue()
            report.event_ids = (approval.origin.id,)
            revisit = Revisit(approval.origin.id, waiting.case.origin, result=result)
            self._schedule(Anchor(report, revisit=revisit))
        return refusal

    def _end(self, posting: Posting, ticket: Ticket, log: TurnLog, refusal: Ruling | None) -> None:
        if log.outcome in (None, "awaiting-approval"):
            was_waiting = log.outcome is not None
            log.reopen()
            if trio.current_time() >= ticket.scope.deadline:
                log.settle("timed-out", "the proposal expired")
            elif was_waiting and not ticket.scope.cancelled_caught:
                log.settle("awaiting-approval", UNANSWERED)
            else:
                log.settle("cancelled", "the proposal was cancelled")
            if was_waiting and posting.answered.is_set():  # The answer came a moment too late.
                log.note("approval-refused", f"{posting.approver_id}: {log.detail}")
                refusal = Ruling("refused", log.detail)
        assert log.outcome is not None
        posting.ruling = refusal or Ruling(log.outcome, log.detail)
        if record := log.close():
            self._seat.report(record)
        ticket.release()
