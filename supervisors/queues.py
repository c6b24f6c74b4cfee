"""The queues before back ends that take only so many requests at once. The runtime owns them.

A queue has up to three limits:

- A plain `max_concurrent` is never passed.
- A `SoftLimit` is passed when the requests that fill it may have hung, as far as the open files
  that the process may have allow.
- A back end that refuses a request as one too many lowers the limit to what it is serving. Its
  answers raise that again, and so does time, because what it is serving may have hung.
"""

import math
import resource
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import takewhile

import trio
from attrs import frozen

from nunchi_actors.ports.queues import Slot, SoftLimit, wait_watchers

MOST_IN_FLIGHT = 1024  # Among all queues with a soft limit.
STALLED_SECONDS = 60.0
_ADDRESSED_PATIENCE_SECONDS = 1.0  # With a queue that does not move.
_PATIENCE_SECONDS = 10.0  # The same for other turns, under a lowered limit.
_HUNG_SECONDS = 30.0  # A request as old as this no longer counts against a soft limit.


@frozen(kw_only=True)
class QueueStatistics:
    name: str
    max_concurrent: int
    running: int
    waiting: int  # For a place, or to ask again.
    lowered_to: int | None = None  # While the back end takes fewer than `max_concurrent`.
    held_seconds: float = 0  # What is left of a wait that the back end has asked for.
    stalled_seconds: float = 0  # How long requests have waited with none ending, once it is long.


class ModelQueues:
    """A room asks one back end at a time, so the number of live rooms bounds every queue."""

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}  # Only those in use, or on hold.
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        is_unlimited = files == resource.RLIM_INFINITY
        self._ceiling = MOST_IN_FLIGHT if is_unlimited else min(MOST_IN_FLIGHT, files // 2)

    def statistics(self) -> tuple[QueueStatistics, ...]:
        return tuple(queue.statistics() for queue in self._queues.values() if queue.is_in_use)

    @asynccontextmanager
    async def place(
        self, agent_id: str, is_addressed: bool, name: str, max_concurrent: int
    ) -> AsyncIterator[Slot]:
        """Wait for a place, and hold it for the block. The lowest limit in use counts."""
        queue = self._queues.get(name)
        if queue is None or not queue.places:
            held_until = queue.held_until if queue else -math.inf
            queue = self._queues[name] = _Queue(name, self._share_in_flight, held_until)
        place = _Place(queue, agent_id, is_addressed)
        queue.join(place, max_concurrent)
        try:
            await place.wait(is_returning=False)
            yield place
        finally:
            queue.leave(place)
            if not queue.is_in_use:
                del self._queues[name]

    def _share_in_flight(self) -> float:
        """Return how much of the ceiling the queues with a soft limit have taken."""
        return sum(len(q.holders) for q in self._queues.values() if q.is_soft) / self._ceiling


class _Queue:
    def __init__(self, name: str, share_in_flight: Callable[[], float], held_until: float) -> None:
        self.name = name
        self.places: set[_Place] = set()
        self.holders: dict[_Place, float] = {}  # With when each came in, oldest first.
        self.held_until = held_until
        self.lowered = math.inf
        self._share_in_flight = share_in_flight
        self._limit = self._strict_limit = math.inf
        # By agent, for turns that address it and then for the rest. The first agent is served next.
        self._lanes: tuple[OrderedDict[str, OrderedDict[_Place, None]], ...]
        self._lanes = (OrderedDict(), OrderedDict())
        self._answers = 0  # Since the lowered limit last changed.
        self._raise_by = 1  # Doubles for as long as raising the lowered limit meets no refusal.
        # When a request last came in: at all, and within the limit.
        self._entered_at = self._moved_at = trio.current_time()
        self._stuck_since = math.inf  # Since then there have been waiters, and no request ended.

    @property
    def is_soft(self) -> bool:
        return self._limit < self._strict_limit

    @property
    def is_in_use(self) -> bool:
        return bool(self.places) or trio.current_time() < self.held_until

    def statistics(self) -> QueueStatistics:
        now, running = trio.current_time(), sum(not each.is_pausing for each in self.holders)
        stuck_seconds = now - max(self._stuck_since, self.held_until)
        return QueueStatistics(
            name=self.name,
            max_concurrent=int(self._limit),
            running=running,
            waiting=len(self.places) - running,
            lowered_to=int(self.lowered) if self.lowered < self._limit else None,
            held_seconds=max(0, self.held_until - now),
            stalled_seconds=stuck_seconds if stuck_seconds >= STALLED_SECONDS else 0,
        )

    def join(self, place: "_Place", max_concurrent: int) -> None:
        self.places.add(place)
        self._limit = min(self._limit, max_concurrent)
        if not isinstance(max_concurrent, SoftLimit):
            self._strict_limit = min(self._strict_limit, max_concurrent)

    def leave(self, place: "_Place") -> None:
        self.places.remove(place)
        was_cut_short = trio.current_effective_deadline() == -math.inf
        if self.holders.pop(place, None) is not None and not was_cut_short:
            self._stuck_since = trio.current_time()
        self.let_in()

    def line_up(self, place: "_Place", *, at_front: bool = False) -> None:
        waiters = self._lanes[not place.is_addressed].setdefault(place.agent_id, OrderedDict())
        waiters[place] = None
        waiters.move_to_end(place, last=not at_front)

    def step_out(self, place: "_Place") -> None:
        lane = self._lanes[not place.is_addressed]
        del lane[place.agent_id][place]
        if not lane[place.agent_id]:
            del lane[place.agent_id]

    def lower_to(self, serving: int) -> None:
        self.lowered, self._answers, self._raise_by = min(self.lowered, serving), 0, 1

    def count_answer(self) -> None:
        """Add a place to a lowered limit once each has had an answer."""
        self._answers += 1
        if self._answers >= self.lowered:
            self.lowered, self._answers = self.lowered + 1, 0

    def let_in(self) -> None:
        """Give out every place that is free. The next waiter then watches the time for all."""
        now = trio.current_time()
        while place := self._next_waiter():
            if not self._makes_room_for(place, now):
                self._stuck_since = min(self._stuck_since, now)
                if self.is_soft or self.lowered < self._limit:
                    soon = self._moved_at + _ADDRESSED_PATIENCE_SECONDS
                    place.alarm.deadline = min(
                        place.alarm.deadline,
                        soon if soon > now else now + _ADDRESSED_PATIENCE_SECONDS,
                    )
                return
            self._lanes[not place.is_addressed].move_to_end(place.agent_id)
            self.step_out(place)
            self.holders[place] = self._entered_at = now
            place.alarm.cancel()
        self._stuck_since = math.inf

    def _next_waiter(self) -> "_Place | None":
        lane = self._lanes[0] or self._lanes[1]
        return next(iter(next(iter(lane.values())))) if lane else None

    def _makes_room_for(self, place: "_Place", now: float) -> bool:
        """Whether this waiter may come in now. If so, the limits take account of it."""
        taken = len(self.holders)
        if len(place.refused_at) > 1:  # It must not be the one to try out a higher limit again.
            self.lower_to(place.refused_at[-1])
        if taken >= self._strict_limit or (taken >= self._limit and not self._may_pass(place, now)):
            return False
        if taken >= self.lowered:
            if now < max(self._entered_at, self.held_until) + place.patience_seconds:
                return False
            self.lowered, self._raise_by = taken + self._raise_by, 2 * self._raise_by
        if taken < self._limit:
            self._moved_at = now
        return True

    def _may_pass(self, place: "_Place", now: float) -> bool:
        """Whether a waiter may pass the soft limit. Half the ceiling is for addressed turns."""
        if place.is_addressed and now >= self._moved_at + _ADDRESSED_PATIENCE_SECONDS:
            return self._share_in_flight() < 1
        hung = takewhile(lambda since: now >= since + _HUNG_SECONDS, self.holders.values())
        counted = len(self.holders) - sum(1 for _ in hung)
        return counted < self._limit and self._share_in_flight() < 0.5


class _Place(Slot):
    """One question's standing in a queue: in line, holding a place, or between the two."""

    def __init__(self, queue: _Queue, agent_id: str, is_addressed: bool) -> None:
        self._queue = queue
        self.name = queue.name
        self.agent_id = agent_id
        self.is_addressed = is_addressed
        self.is_pausing = False
        self.refused_at: list[int] = []  # How many others were being served at each 429.
        self.alarm = trio.CancelScope()  # Ends one sleep of its wait.

    @property
    def patience_seconds(self) -> float:
        """How long a lowered limit may keep all out before this one tries to go past it."""
        first = _ADDRESSED_PATIENCE_SECONDS if self.is_addressed else _PATIENCE_SECONDS
        further_refusals = len(self.refused_at[1:])
        return min(first * 4.0**further_refusals, STALLED_SECONDS)

    async def wait(self, *, is_returning: bool) -> None:
        queue = self._queue
        queue.line_up(self, at_front=is_returning)
        try:
            queue.let_in()
            if self in queue.holders:
                return
            with ExitStack() as watching:
                for watch in wait_watchers.get():
                    watching.enter_context(watch(self))
                while self not in queue.holders:
                    with self.alarm:
                        await trio.sleep_forever()
                    self.alarm = trio.CancelScope()
                    queue.let_in()
        finally:
            self.alarm = trio.CancelScope()
            if self not in queue.holders:
                queue.step_out(self)

    def promote(self) -> None:
        if not self.is_addressed and self not in self._queue.holders:
            self._queue.step_out(self)
            self.is_addressed = True
            self._queue.line_up(self)
            self._queue.let_in()

    async def regain(self) -> None:
        queue = self._queue
        if self in queue.holders and len(queue.holders) <= queue.lowered:
            return
        queue.holders.pop(self, None)
        await self.wait(is_returning=True)

    @contextmanager
    def pausing(self) -> Iterator[None]:
        self.is_pausing = True
        try:
            yield
        finally:
            self.is_pausing = False

    def answered(self) -> None:
        self._queue.count_answer()

    def was_one_too_many(self) -> bool:
        queue = self._queue
        serving = sum(not each.is_pausing for each in queue.holders if each is not self)
        if serving:
            self.refused_at.append(serving)
            queue.lower_to(serving)
            del queue.holders[self]
            queue.let_in()
        return serving > 0

    def hold_until(self, moment: float) -> None:
        self._queue.held_until = max(self._queue.held_until, moment)
