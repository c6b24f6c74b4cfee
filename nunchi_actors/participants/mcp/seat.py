"""The participant's side: the turns that wait for an answer, and what became of the others."""

from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import trio

from nunchi_actors.errors import BackendError, TurnError
from nunchi_actors.ports import Action, Turn

from .client import Client
from .look import Holder, Look

_REMEMBERED = 1024
_WITHOUT_EFFECT = {
    "cancelled": "the turn was cancelled",
    "timed-out": "the turn expired",
    "error": "the turn failed",
}


class McpSeat:
    """The participant. Pass it each finished turn: `runtime.subscribe(seat.turn_ended)`."""

    def __init__(self) -> None:
        self._looks: dict[str, Look] = {}  # Those that wait for an answer, by request id.
        self._acted: dict[str, Look] = {}  # Answered, and not yet ended.
        self._ended: OrderedDict[str, tuple[str, str]] = OrderedDict()
        self.changed = trio.lowlevel.ParkingLot()  # Clients, until there is news.

    async def __call__(self, turn: Turn) -> Action | None:
        request_id = turn.wake.request_id
        first = self._acted.pop(request_id, None)
        look = self._looks[request_id] = Look(turn, first.holder if first else None)
        look.shown = (first.shown if first else {}) | {e.id: e for e in turn.wake.events}
        if look.holder and not look.holder.is_present:
            look.end_with(_gone())
        self.changed.unpark_all()
        try:
            await look.answered.wait()
        finally:
            del self._looks[request_id]
        if isinstance(look.answer, BackendError):
            raise look.answer
        return look.answer

    def turn_ended(self, record: Any) -> None:
        """Takes a `TurnRecord`, of any agent."""
        self._acted.pop(record.request_id, None)
        if record.wake_source is not None:
            self._ended[record.request_id] = (record.outcome, record.detail)
            if len(self._ended) > _REMEMBERED:
                self._ended.popitem(last=False)
            self.changed.unpark_all()

    @contextmanager
    def client(self) -> Iterator[Client]:
        """A client's presence. Leaving ends the turns that it has collected and not answered."""
        client = Client(self)
        try:
            yield client
        finally:
            client.is_present = False
            for look in self.open_looks(client):
                look.end_with(_gone())

    @property
    def request_ids(self) -> Collection[str]:
        return self._looks.keys()

    def open_looks(self, holder: Holder | None) -> list[Look]:
        looks = self._looks.values()
        return [look for look in looks if look.holder is holder and not look.answered.is_set()]

    def look_for(self, holder: Holder, request_id: str) -> Look:
        """Raises `TurnError` unless this client may answer the turn now."""
        look = self._looks.get(request_id)
        if look is None or look.answered.is_set() or not holder.is_present:
            raise self._refusal(request_id)
        if look.holder not in (None, holder):
            raise TurnError("another client has collected this turn")
        return look

    async def answer(self, look: Look, action: Action | None) -> Look | tuple[str, str]:
        """What comes of it: a second look, or the outcome and its detail. Raises `TurnError`."""
        request_id = look.request_id
        self._acted[request_id] = look
        look.end_with(action)
        while request_id not in self._ended:
            if (again := self._looks.get(request_id, look)) is not look:
                return again
            await self.changed.park()
        if self._ended[request_id][0] in _WITHOUT_EFFECT:
            raise self._refusal(request_id)
        return self._ended[request_id]

    def _refusal(self, request_id: str) -> TurnError:
        if request_id not in self._ended and request_id not in self._acted:
            return TurnError("no turn with this request_id is open: it is unknown, or has ended")
        outcome, detail = self._ended.get(request_id, ("under way", ""))
        if reason := _WITHOUT_EFFECT.get(outcome):
            return TurnError(f"{reason}, and nothing was posted ({outcome}: {detail})")
        return TurnError(f"the turn was already used ({outcome}); each takes one action")


def _gone() -> BackendError:
    return BackendError("client-gone", "the MCP client went away without answering")
