"""The executor holds the only ways out: the transport's send, and the capabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import trio

from nunchi_actors.actors.guard import Guard
from nunchi_actors.actors.ledgers import EffectLedger, Result
from nunchi_actors.actors.messages import (
    Authorize,
    AwaitOutlet,
    Complete,
    ObservationNote,
    Perform,
    Posted,
)
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import ContractError, Event, Message, Reaction
from nunchi_actors.errors import BackendError, JournalError
from nunchi_actors.kernel import Mailbox, attempt, commit, perform
from nunchi_actors.ports import PART_SECONDS, Delivery, Effect, Outlet, Post, React
from nunchi_actors.rules.entries import make_entry

_MAX_PARTS = 100


class Executor:
    def __init__(
        self,
        seat: Seat,
        inbox: Mailbox[None],
        outlet: Outlet,
        observation: Mailbox[ObservationNote],
    ) -> None:
        self._seat = seat
        self._inbox = inbox
        self._outlet = outlet
        self._observation = observation
        self._guard = Guard(seat, outlet.media_hosts)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._inbox.serve(answer=self._answer, task_status=task_status)

    async def _answer(self, call: AwaitOutlet | Perform | Authorize | Complete) -> Any:
        if isinstance(call, AwaitOutlet):
            return not isinstance(await attempt(self._outlet.ready), BackendError)
        try:
            match call:
                case Perform(action=None):
                    await commit(partial(self._keep_silence, call))
                case Perform(action=action) if action:
                    await self._send(call, action)
                case Authorize():
                    return await self._guard.authorize(call)
                case Complete():
                    return await self._guard.complete(call)
        except JournalError as error:
            call.log.settle("error", f"nothing was done: {error}")
        return None

    async def _keep_silence(self, call: Perform) -> None:
        call.log.mark_commit_point()
        call.log.settle("silent")
        await call.continuation.settle()

    async def _send(self, call: Perform, action: Post) -> None:
        seat, log = self._seat, call.log
        parts = await attempt(partial(self._prepare, action, call.is_outlet_ready))
        if isinstance(parts, BackendError):
            log.settle("error", f"the transport cannot send: {parts.detail}")
            return

        async def send(deadline: float) -> Result:
            log.mark_commit_point()
            effect = Effect(
                id=log.request_id,
                agent_id=seat.agent.id,
                room=seat.place,
                action=action,
                deadline=deadline,
            )
            return await attempt(lambda: self._outlet.send(effect))

        remember = partial(self._remember, log.request_id, action, seat.log.clock.now())
        ledger = EffectLedger(
            log=log, action=action, continuation=call.continuation, remember=remember
        )
        await perform(send, ledger, seconds=parts * PART_SECONDS)

    async def _prepare(self, action: Post, is_outlet_ready: bool) -> int:
        if not is_outlet_ready:
            await self._outlet.ready()
        return max(1, min(self._outlet.parts(action), _MAX_PARTS))

    def _remember(
        self, request_id: str, action: Post, sent_after: float, delivery: Delivery
    ) -> Sequence[str]:
        """The agent must see what it said, even where the platform never echoes it."""
        stand_in = delivery.status == "sent" and not delivery.events
        ids = []
        for event in [self._stand_in(request_id, action)] if stand_in else delivery.events:
            try:
                entry, document = make_entry(event, {}, self._seat.log.clock.now())
            except ContractError as error:
                self._seat.log.audit("refused", str(error), request_id=request_id)
            else:
                self._observation.tell(Posted(entry, document, stand_in, sent_after))
                ids.append(entry.event.id)
        return ids

    def _stand_in(self, request_id: str, action: Post) -> Event:
        event_id, author_id = f"post:{request_id}", self._seat.identity.actor_id
        if isinstance(action, React):
            return Reaction(
                id=event_id,
                author_id=author_id,
                target_event_id=action.target_event_id,
                reaction=action.reaction,
                operation=action.operation,
            )
        target = getattr(action, "target_event_id", None)
        return Message(id=event_id, author_id=author_id, text=action.text, reply_to_event_id=target)
