"""The queues before back ends that take only so many requests at once. The runtime owns them."""

from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from attrs import Factory, define, frozen


@frozen(kw_only=True)
class QueueStatistics:
    name: str
    max_concurrent: int
    running: int
    waiting: int


@define
class _Queue:
    max_concurrent: int
    running: int = 0
    waiting: int = 0
    # By agent, for turns that address it and then for the rest. The first agent is served next.
    lanes: tuple[OrderedDict[str, OrderedDict[trio.Event, None]], ...] = Factory(
        lambda: (OrderedDict(), OrderedDict())
    )

    def let_in(self) -> None:
        while self.waiting and self.running < self.max_concurrent:
            lane = self.lanes[0] or self.lanes[1]
            agent_id, waiters = lane.popitem(last=False)
            waiters.popitem(last=False)[0].set()
            if waiters:
                lane[agent_id] = waiters
            self.waiting, self.running = self.waiting - 1, self.running + 1


class ModelQueues:
    """A room asks one back end at a time, so the number of live rooms bounds every queue."""

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}  # Only those in use.

    def statistics(self) -> tuple[QueueStatistics, ...]:
        return tuple(
            QueueStatistics(
                name=name, max_concurrent=q.max_concurrent, running=q.running, waiting=q.waiting
            )
            for name, q in self._queues.items()
        )

    @asynccontextmanager
    async def place(
        self, agent_id: str, is_addressed: bool, name: str, max_concurrent: int
    ) -> AsyncIterator[None]:
        """Wait for a place, and hold it for the block. The lowest limit in use counts."""
        queue = self._queues.setdefault(name, _Queue(max_concurrent))
        queue.max_concurrent = min(queue.max_concurrent, max_concurrent)
        lane, admitted = queue.lanes[not is_addressed], trio.Event()
        lane.setdefault(agent_id, OrderedDict())[admitted] = None
        queue.waiting += 1
        queue.let_in()
        try:
            if not admitted.is_set():
                await admitted.wait()
            yield
        finally:
            if admitted.is_set():
                queue.running -= 1
                queue.let_in()
            else:
                queue.waiting -= 1
                del lane[agent_id][admitted]
                if not lane[agent_id]:
                    del lane[agent_id]
            if not (queue.running or queue.waiting):
                del self._queues[name]
