"""Observation owns the room's window. It accepts deliveries, builds snapshots, and asks nobody."""

from typing import Any

import trio
from attrs import evolve

from nunchi_actors.actors.intake import Intake
from nunchi_actors.actors.messages import (
    Expand,
    HostNote,
    ObservationNote,
    Open,
    Recheck,
    Refresh,
    Review,
)
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import ObservationBody, ObservationReceipt
from nunchi_actors.kernel import Mailbox, Work
from nunchi_actors.rules.facts import room_facts
from nunchi_actors.rules.packing import Packet
from nunchi_actors.rules.snapshot import (
    View,
    calls_for_second_look,
    newest_news,
    retake_view,
    take_page,
    take_view,
)
from nunchi_actors.rules.window import Slot, Window


class Observation:
    def __init__(
        self, seat: Seat, inbox: Mailbox[ObservationNote], host: Mailbox[HostNote], work: Work
    ) -> None:
        self._seat = seat
        self._inbox = inbox
        self._window = Window(seat.identity, seat.agent.limits)
        self._intake = Intake(seat, self._window, host, work)
        self._trigger: Slot | None = None  # Of the active turn. A flood must not evict it.

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._intake.restore()
        await self._inbox.serve(
            answer=self._answer, handle=self._intake.accept, task_status=task_status
        )

    async def salvage(self) -> None:
        """Store what was still queued when the room stopped."""
        await self._intake.restore()
        while self._inbox.last_note is not None:
            await self._inbox.handle_batch(self._intake.accept)

    async def _answer(self, call: Open | Refresh | Expand | Recheck) -> Any:
        match call:
            case Open():
                return self._open(call)
            case Refresh():
                return self._refresh(call)
            case Expand():
                return self._expand(call)
            case Recheck():
                return await self._recheck(call)

    def _open(self, call: Open) -> View | None:
        window, revisit = self._window, call.revisit
        if call.seen is not None:
            window.judged = max(window.settled, call.seen)
        since = window.judged
        if revisit is None:
            trigger = newest_news(window)
            window.judged = window.newest
        elif revisit.origin:
            trigger = window.get(revisit.trigger_event_id) or Slot(0, revisit.origin, False)
            since = window.newest
        else:
            assert revisit.waited_on
            since, through = revisit.waited_on
            trigger = window.get(revisit.trigger_event_id) if window.newest == through else None
        if trigger is None:
            return None
        self._trigger = trigger
        view = self._with_facts(take_view(window, trigger, since))
        body = ObservationBody(
            trigger_event_id=view.trigger_event_id,
            continuity_scope_id=self._seat.place.continuity_scope_id,
            event_count=len(view.packet.events),
            byte_count=view.packet.byte_count,
            coverage=view.packet.coverage,
            included_event_ids=tuple([event.id for event in view.packet.events]),
        )
        receipt = ObservationReceipt(request_id=call.log.request_id, body=body)
        call.log.begin(view, receipt)
        return view

    def _refresh(self, call: Refresh) -> View:
        view, window = call.view, self._window
        trigger = self._slot(view.trigger_event_id)
        return self._with_facts(retake_view(window, trigger, view, call.keep, call.second_look))

    def _with_facts(self, view: View) -> View:
        if not self._seat.manners.facts:
            return view
        return evolve(view, facts=room_facts(self._window, view, self._seat.log.clock.now()))

    def _slot(self, event_id: str) -> Slot:
        """An event that the turn was shown. One that is gone by now counts as the trigger."""
        slot = self._window.get(event_id) or self._trigger
        assert slot is not None, "no turn is open"
        return slot

    def _expand(self, call: Expand) -> Packet:
        anchor = self._slot(call.anchor_event_id)
        return take_page(self._window, anchor, call.direction, call.max_events, call.shown)

    async def _recheck(self, call: Recheck) -> Review:
        window = self._window
        cited = {id: slot.entry if (slot := window.get(id)) else None for id in call.cited_ids}
        if missing := [id for id, entry in cited.items() if entry is None]:
            cited |= await self._seat.log.stored(missing)
        return Review(calls_for_second_look(window, call.view, call.cited_ids), cited)
