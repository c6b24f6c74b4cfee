"""The one bounded queue between the gateway, which cannot wait, and the rooms."""

from collections import deque
from collections.abc import Callable

import trio

from .ids import Payload

# Our own entries, in line with Discord's events.
DISCONNECTED = "disconnected"
OVERFLOWED = "overflowed"
_CALL = "call"

# Never dropped, or an outage would seem not to end. `Pacing` keeps them few.
_OF_CONNECTION = {"READY", "RESUMED", DISCONNECTED}
# These get a reserve: dropping one would keep text that was deleted.
_DELETES = {"MESSAGE_DELETE", "MESSAGE_DELETE_BULK"}


class Inbox:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: deque[tuple[str, Payload]] = deque()
        self._arrival = trio.Event()

    def put(self, event: str, data: Payload) -> None:
        """Never waits. What does not fit is replaced, in its place in line, by a note of where."""
        limit = self._limit * (2 if event in _DELETES else 1)
        if len(self._entries) < limit or event in _OF_CONNECTION:
            self._entries.append((event, data))
        else:
            if self._entries[-1][0] != OVERFLOWED:
                self._entries.append((OVERFLOWED, {"channel_ids": set()}))
            self._entries[-1][1]["channel_ids"].add(str(data.get("channel_id")))
        self._arrival.set()

    async def in_turn(self, call: Callable[[], None] = lambda: None) -> None:
        """Have `call` made once all that is now in line has been handled, and wait for that."""
        done = trio.Event()
        self._entries.append((_CALL, {"call": call, "done": done}))
        self._arrival.set()
        await done.wait()

    def abandon(self) -> None:
        """Nobody will read on, so whoever waits for a turn has it now."""
        while self._entries:
            event, data = self._entries.popleft()
            if event == _CALL:
                data["call"]()
                data["done"].set()

    async def get(self) -> tuple[str, Payload]:
        while True:
            await trio.lowlevel.checkpoint()
            while not self._entries:
                self._arrival = trio.Event()
                await self._arrival.wait()
            event, data = self._entries.popleft()
            if event != _CALL:
                return event, data
            data["call"]()
            data["done"].set()

    def waiting_messages(self, channel_id: str) -> list[object]:
        """Ids of the channel's new messages that are still in line."""
        return [
            data.get("id")
            for event, data in self._entries
            if event == "MESSAGE_CREATE" and str(data.get("channel_id")) == channel_id
        ]
