"""The `stdio` transport: the line protocol on standard input and output."""

import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

import trio
from attrs import frozen

from nunchi_actors.ports import Agent, Delivery, Effect, Outlet, Setup, Venue

from .descriptors import LineWriter, read_some
from .lines import MAX_LINE_BYTES, BadLine, Hub, Incoming, Seat, post_line
from .lines.splitting import Line, LineSplitter

logger = logging.getLogger(__name__)


class StdioTransport(Outlet):
    """Lines in, lines out. `parse` and `render` say what a line looks like."""

    name = "stdio"

    def __init__(self, seats: Sequence[Seat], *, source: int = 0, sink: int = 1) -> None:
        self.agents = tuple(seat.agent for seat in seats)
        self._seats = seats
        self._source = source
        self._writer = LineWriter(sink)
        # These outlive `run`, so that a restart goes on with the next line.
        self._splitter = LineSplitter()
        self._unread: deque[Line] = deque()

    def parse(self, text: str) -> Incoming:
        return self._hub.parse(text)

    def render(self, effect: Effect) -> str:
        return post_line(effect)

    async def run(
        self, venue: Venue, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        self._hub = Hub(self.name, self._seats, venue, self)
        task_status.started()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._read_to_the_end, venue)
            await self._writer.wait_broken()
            nursery.cancel_scope.cancel()
        self._writer.raise_if_broken()

    async def ready(self) -> None:
        await self._writer.ready()

    async def send(self, effect: Effect) -> Delivery:
        written = await self._writer.write(self.render(effect), effect.deadline)
        return await self._hub.posted(effect) if written.status == "sent" else written

    async def _read_to_the_end(self, venue: Venue) -> None:
        while True:
            chunk = await read_some(self._source)
            self._unread += self._splitter.feed(chunk)
            while self._unread:
                await self._take(self._unread.popleft())
            if not chunk:
                break
        await self._hub.drain()
        self._writer.raise_if_broken()
        venue.finished()

    async def _take(self, line: Line) -> None:
        where = f"line {line.number}"
        try:
            if line.text is None:
                raise BadLine(f"longer than the limit of {MAX_LINE_BYTES:,} bytes")
            incoming = self.parse(line.text)
        except BadLine as error:
            self._hub.refuse(where, error)
            await trio.lowlevel.checkpoint()
        else:
            if not line.is_unicode:
                logger.warning("%s: not valid UTF-8; its other bytes are read as cp1252", where)
            await self._hub.deliver(where, incoming)


@frozen(kw_only=True)
class StdioSettings:
    rooms: frozenset[str] | None = None

    def share_key(self) -> object:
        return "stdio"

    @classmethod
    def build(cls, setup: Setup, seats: Sequence[tuple[Agent, Any]]) -> StdioTransport:
        return StdioTransport([Seat(agent, settings.rooms) for agent, settings in seats])
