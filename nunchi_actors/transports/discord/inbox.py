"""The bounded queue between the gateway, which cannot wait, and the rooms.

Events arrive in one line, and are sorted at once into a line for each channel. Each of those has a
task for as long as it has entries, so a channel keeps its order and waits for no other. Only READY
is a barrier: what the old session said is handled before it, and what the new one says after it.
"""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain

import trio
from attrs import Factory, frozen

from .ids import Payload

# Our own entries, in line with Discord's events.
DISCONNECTED = "disconnected"
OVERFLOWED = "overflowed"

# These get a reserve: dropping one would keep text that was deleted.
DELETES = frozenset({"MESSAGE_DELETE", "MESSAGE_DELETE_BULK"})

TakeNews = Callable[[str, Payload], Awaitable[None]]
TakeEvent = Callable[[str, str, Payload], Awaitable[None]]


@frozen
class _News:
    """Of the connection itself."""

    event: str
    data: Payload


@frozen
class _Event:
    channel_id: str
    event: str
    data: Payload


@frozen
class _Call:
    channel_id: str
    call: Callable[[str], None]
    done: trio.Event = Factory(trio.Event)

    def make(self) -> None:
        self.call(self.channel_id)
        self.done.set()


class Inbox:
    """Holds `limit` events of one channel, and twice as many in all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unsorted: deque[_News | _Event | _Call] = deque()
        self._lines: dict[str, deque[_Event | _Call]] = {}  # The first of each is being handled.
        self._arrival = trio.lowlevel.ParkingLot()
        self._counts: Counter[str] = Counter()  # Of events, by channel.
        self._total = 0
        self._overflowing: set[str] = set()

    @property
    def busy_channel_ids(self) -> list[str]:
        return list(self._counts)

    def announce(self, event: str, data: Payload) -> None:
        """Never dropped, or an outage would seem not to end. `Pacing` keeps these few."""
        self._append(_News(event, data))

    def put(self, channel_id: str, event: str, data: Payload) -> None:
        """Never waits. What does not fit is replaced, in its place in line, by one note."""
        limit = self._limit * (2 if event in DELETES else 1)
        if self._counts[channel_id] < limit and self._total < 2 * limit:
            self._overflowing.discard(channel_id)
        elif channel_id in self._overflowing:
            return
        else:
            self._overflowing.add(channel_id)
            event, data = OVERFLOWED, {}
        self._counts[channel_id] += 1
        self._total += 1
        self._append(_Event(channel_id, event, data))

    async def in_turn(
        self, channel_ids: Iterable[str], call: Callable[[str], None] = lambda _: None
    ) -> None:
        """Have `call` made for each channel behind all that is now in its line, and wait."""
        calls = [_Call(channel_id, call) for channel_id in channel_ids]
        for each in calls:
            self._append(each)
        for each in calls:
            await each.done.wait()

    def waiting_ids(self, channel_id: str, event: str) -> list[object]:
        """The ids in a channel's events of one kind that are in line, or being handled."""
        return [
            entry.data.get("id")
            for entry in chain(self._lines.get(channel_id, ()), self._unsorted)
            if isinstance(entry, _Event) and (entry.channel_id, entry.event) == (channel_id, event)
        ]

    async def serve(self, take_news: TakeNews, take_event: TakeEvent) -> None:
        try:
            while True:
                async with trio.open_nursery() as lines:
                    while (news := await self._sort(lines, take_event)).event != "READY":
                        await take_news(news.event, news.data)
                await take_news(news.event, news.data)
        finally:  # Nobody will read on, so whoever waits for a turn has it now.
            for entry in chain(*self._lines.values(), self._unsorted):
                if isinstance(entry, _Call):
                    entry.make()

    def _append(self, entry: _News | _Event | _Call) -> None:
        self._unsorted.append(entry)
        self._arrival.unpark()

    async def _sort(self, lines: trio.Nursery, take: TakeEvent) -> _News:
        """Sort entries into their lines, up to the next news."""
        while True:
            while not self._unsorted:
                await self._arrival.park()
            entry = self._unsorted.popleft()
            if isinstance(entry, _News):
                return entry
            if entry.channel_id not in self._lines:
                self._lines[entry.channel_id] = deque()
                lines.start_soon(self._work_off, entry.channel_id, take)
            self._lines[entry.channel_id].append(entry)

    async def _work_off(self, channel_id: str, take: TakeEvent) -> None:
        line = self._lines[channel_id]
        while line:
            await trio.lowlevel.checkpoint()
            if isinstance(entry := line[0], _Call):
                entry.make()
            else:
                if entry.event == OVERFLOWED:  # What is dropped from now on is another gap.
                    self._overflowing.discard(channel_id)
                await take(channel_id, entry.event, entry.data)
                self._total -= 1
                self._counts[channel_id] -= 1
                if not self._counts[channel_id]:
                    del self._counts[channel_id]
            line.popleft()
        del self._lines[channel_id]
