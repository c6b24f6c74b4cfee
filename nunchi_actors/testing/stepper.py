"""The instrument that counts scheduler steps, and lets a fault strike between two of them."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import trio
import trio.testing

from nunchi_actors.errors import describe

from .faults import Fault
from .history import SeenTurn
from .scheduling import break_shields
from .world import World

MAX_STEPS = 200_000
_THREAD_SECONDS = 60  # Real ones. Virtual time waits this long for a worker thread.


class Stepper(trio.abc.Instrument):
    def __init__(
        self, world: World, fault: Fault | None, step: int, survey: Sequence[Fault]
    ) -> None:
        """Strike with `fault` after `step`, and list the steps at which those of `survey` could."""
        self.is_armed = False
        self.has_hung = False
        self.schedule: list[str] = []  # The name of the task that took each step.
        self.occasions: dict[str, dict[Hashable, int]] = {each.name: {} for each in survey}
        # The steps after which a turn was open, by whether it had committed.
        self.sides: dict[bool, set[int]] = {False: set(), True: set()}
        self.uncommitted: list[SeenTurn] = []  # The turns that were open when it struck.
        self.committed: list[SeenTurn] = []
        self._world = world
        self._fault = fault
        self._step = step
        self._survey = survey
        self._is_due = False
        self._aftershocks: Iterator[None] | None = None
        self._threads: trio.CapacityLimiter | None = None

    def wait_for_threads(self, clock: trio.testing.MockClock) -> None:
        """Keep the clock from leaping over work in `trio.to_thread`."""
        self._clock = clock
        self._threads = trio.to_thread.current_default_thread_limiter()

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._is_due:
            self._is_due = False
            self._guarded(self._strike)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._world.history.step += 1
        self.schedule.append(task.name)
        if self._threads:
            threshold = _THREAD_SECONDS if self._threads.borrowed_tokens else 0
            if threshold != self._clock.autojump_threshold:
                self._clock.autojump_threshold = threshold
        if self.has_hung:
            break_shields()
        elif len(self.schedule) == MAX_STEPS:
            self._world.watchdog.deadline = -math.inf
        elif self.is_armed:
            self._guarded(self._between_steps)

    def _between_steps(self) -> None:
        world, fault, step = self._world, self._fault, self._world.history.step
        for each in self._survey:
            if (occasion := each.occasion(world)) is not None:
                self.occasions[each.name].setdefault(occasion, step)
        for turn in world.history.turns.values() if self._survey else ():
            if turn.is_open:
                self.sides[bool(turn.committed)].add(step)
        if self._aftershocks and world.is_open:
            next(self._aftershocks, None)
        # With real threads or sockets, the step may come a little later than the survey said.
        elif fault and not world.fault and step >= self._step and fault.occasion(world) is not None:
            if fault.is_late:
                self._is_due = True
            else:
                self._strike()

    def _strike(self) -> None:
        world = self._world
        assert self._fault
        world.fault = self._fault.name
        world.note(f"FAULT {world.fault}")
        for turn in world.history.turns.values():
            if turn.is_open:
                (self.committed if turn.committed else self.uncommitted).append(turn)
        self._aftershocks = self._fault.strike(world)
        if self._aftershocks:
            next(self._aftershocks, None)

    def _guarded(self, call: Callable[[], None]) -> None:
        """Trio would only log what an instrument raises, and the run would pass untested."""
        try:
            call()
        except Exception as error:
            self.is_armed = False
            self._world.history.problem(f"the fault itself raised {describe(error)}")
