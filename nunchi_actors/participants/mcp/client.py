"""A client's side of the seat."""

from typing import TYPE_CHECKING, Any

import trio

from nunchi_actors.contract import Direction, dump
from nunchi_actors.errors import TurnError
from nunchi_actors.models.answers import Expand, parse_move
from nunchi_actors.models.extraction import Answer, Malformed
from nunchi_actors.rules.vetting import vet

from .look import Look

if TYPE_CHECKING:
    from .seat import McpSeat

_REMINDER_SECONDS = 5.0


class Client:
    """The three tools, as JSON data. A refusal raises `TurnError`, and has had no effect."""

    def __init__(self, seat: "McpSeat") -> None:
        self.is_present = True
        self._seat = seat
        self._waiting = 0

    @property
    def open_request_ids(self) -> list[str]:
        return [look.request_id for look in self._seat.open_looks(self)]

    async def wait_for_turn(self, timeout_seconds: float) -> dict[str, Any]:
        """The turn that has waited longest, which no other client then gets.

        Failing that, a turn that this client has left unanswered comes once more: it blocks a room.
        """
        await trio.lowlevel.checkpoint()
        self._waiting += 1
        try:
            with trio.move_on_after(timeout_seconds):
                with trio.move_on_after(_REMINDER_SECONDS):
                    return await self._collect()
                for look in self._seat.open_looks(self):
                    if not look.is_reminded:
                        look.is_reminded = True
                        return look.described() | {"still_open": True}
                return await self._collect()
        finally:
            self._waiting -= 1
            self._seat.changed.unpark_all()  # What this call left may now be announced.
        return {"request_id": None, "wake": None, "open_request_ids": self.open_request_ids}

    async def _collect(self) -> dict[str, Any]:
        while not (self.is_present and (offered := self._seat.open_looks(None))):
            await self._seat.changed.park()
        offered[0].holder = self
        return offered[0].described()

    async def next_announcement(self, announced: set[str]) -> dict[str, Any]:
        """A turn that nobody is collecting and that is not in `announced`, which this keeps."""
        while True:
            announced.intersection_update(self._seat.request_ids)
            for look in () if self._waiting else self._seat.open_looks(None):
                if look.request_id not in announced:
                    announced.add(look.request_id)
                    return look.described()
            await self._seat.changed.park()

    async def read_room(
        self,
        request_id: str,
        direction: Direction | None = None,
        anchor_event_id: str | None = None,
        max_events: int | None = None,
    ) -> dict[str, Any]:
        """The turn's wake again, or with a direction a page of further events."""
        look = self._seat.look_for(self, request_id)
        if direction is None:
            look.holder = self
            return look.described()
        page = await look.turn.expand(direction, anchor_event_id, max_events)
        look.holder = look.holder or self
        look.shown |= {event.id: event for event in page.events}
        return {"request_id": request_id, "page": dump(page)}

    async def act(self, request_id: str, action: Answer) -> dict[str, Any]:
        """Answer, and wait for what comes of it: the turn's outcome, or a second look."""
        look = self._seat.look_for(self, request_id)
        try:
            move = parse_move(action)
            if not isinstance(move, Expand):  # The host checks too, but that would end the turn.
                vet(move, look.shown, look.turn.wake.trigger_event_id)
        except (Malformed, TurnError) as problem:
            raise TurnError(f"the action is malformed: {problem}. The turn is still open") from None
        if isinstance(move, Expand):
            page = (move.direction, move.anchor_event_id, move.max_events)
            return await self.read_room(request_id, *page)
        look.holder = self
        result = await self._seat.answer(look, move)
        if isinstance(result, Look):
            return {"outcome": "look-again", **result.described()}
        outcome, detail = result
        return {"request_id": request_id, "outcome": outcome, "detail": detail}
