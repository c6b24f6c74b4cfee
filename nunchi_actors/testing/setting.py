"""Carrying out one run: a scenario under one seed, with at most one fault."""

import hashlib
import logging
import math
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import trio
import trio.testing
from attrs import frozen

from nunchi_actors.errors import JournalError, RoomUnavailable, describe
from nunchi_actors.kernel import plain_exceptions

from . import aftermath
from .faults import FAULTS, Fault
from .invariants import check_invariants
from .leftovers import no_leftovers
from .runs import Run, Violation
from .scheduling import seeded
from .stepper import Stepper
from .world import World

Scenario = Callable[[World], Awaitable[None]]
Around = Callable[[], AbstractAsyncContextManager[Any]]

_VIRTUAL_LIMIT_SECONDS = 7 * 86_400
_REAL_LIMIT_SECONDS = 300
_STOPPED = ("cancelled", "timed-out", "error")


@frozen(kw_only=True)
class Setting:
    """What stays the same from one run of a sweep to the next."""

    scenario: Scenario
    around: Around | None = None
    real_time: bool = False

    def run(
        self, seed: int, fault: Fault | None = None, step: int = 0, survey: Sequence[Fault] = ()
    ) -> Run:
        """Raises `Violation`."""
        if trio.lowlevel.in_trio_run():  # As from an async test: each run needs a trio of its own.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(self.run, seed, fault, step, survey).result()
        world = World()
        stepper = Stepper(world, fault, step, survey)
        clock = trio.testing.MockClock(
            rate=1 if self.real_time else 0, autojump_threshold=math.inf if self.real_time else 0
        )
        main = partial(self._guard, world, stepper, fault, clock)
        try:
            with world.cleanup, seeded(seed), _unlogged(), _interruptible(), plain_exceptions():
                trio.run(main, clock=clock, instruments=[stepper])
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Such as pytest's own failures, which are no `Exception`.
            trace = map(str, world.history.trace)
            error.add_note("\n".join((self._call(seed, world.fault, step), *trace)))
            raise
        happened = [line.text for line in world.history.trace if not line.text.startswith("FAULT")]
        run = Run(
            call=self._call(seed, world.fault, step),
            seed=seed,
            fault=world.fault,
            step=step,
            problems=tuple(world.history.problems),
            trace=tuple(world.history.trace),
            turns=tuple(world.turns()),
            digest=hashlib.sha256("\n".join(stepper.schedule + happened).encode()).hexdigest(),
            stopped_before_commit=any(
                turn.outcome in _STOPPED and not turn.committed for turn in stepper.uncommitted
            ),
            struck_after_commit=bool(stepper.committed),
            occasions={name: tuple(steps.values()) for name, steps in stepper.occasions.items()},
            sides=stepper.sides,
        )
        if run.problems:
            raise Violation(run)
        return run

    def _call(self, seed: int, fault: str | None, step: int) -> str:
        arguments = [getattr(self.scenario, "__name__", "scenario"), f"seed={seed}"]
        if fault:
            shown = repr(fault) if fault in FAULTS else f"<your Fault {fault!r}>"
            arguments += [f"fault={shown}", f"step={step}"]
        if self.around:
            arguments.append(f"around={getattr(self.around, '__name__', 'around')}")
        if self.real_time:
            arguments.append("real_time=True")
        return f"replay({', '.join(arguments)})"

    async def _guard(
        self, world: World, stepper: Stepper, fault: Fault | None, clock: trio.testing.MockClock
    ) -> None:
        async def watch() -> None:
            with world.watchdog:
                await trio.sleep_forever()
            hint = "" if self.real_time else " (to wait for real I/O, pass real_time=True)"
            world.history.problem(f"hang: the run did not end{hint}")
            stepper.has_hung = True
            nursery.cancel_scope.cancel()

        world.watchdog.deadline = _REAL_LIMIT_SECONDS if self.real_time else _VIRTUAL_LIMIT_SECONDS
        if not self.real_time:
            stepper.wait_for_threads(clock)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch, name="watchdog")
            with no_leftovers(world.history, processes=self.real_time):
                async with self.around() if self.around else nullcontext() as world.fixture:
                    await self._serve(world, stepper, fault)
                    check_invariants(world)
            nursery.cancel_scope.cancel()

    async def _serve(self, world: World, stepper: Stepper, fault: Fault | None) -> None:
        """Be the service that embeds the runtime."""
        stepper.is_armed = True
        try:
            with world.service:
                async with world.opened():
                    try:
                        with world.block:
                            await self._play(world)
                            stepper.is_armed = False
                            await self._examine(world, fault.recovery_seconds if fault else 0)
                    finally:
                        stepper.is_armed = False
        except Exception as error:
            if error is not world.fatal:
                world.history.problem(f"raised: {describe(error)}")
                world.note("".join(traceback.format_exception(error)))
        else:
            if world.fatal and not world.service.cancel_called:
                world.history.problem("swallowed: the block did not raise the transport's error")
        stepper.is_armed = False

    async def _play(self, world: World) -> None:
        try:
            await self.scenario(world)
        except (RoomUnavailable, JournalError) as error:
            if not world.fault:
                raise
            world.note(f"the scenario gives up: {error}")
            world.heal()
        await world.quiet()

    async def _examine(self, world: World, recovery_seconds: float) -> None:
        if not world.fault:
            aftermath.check_expectations(world)
        world.heal()
        await world.quiet()
        await trio.sleep(recovery_seconds + 0.01 if world.fault else 0)
        await world.quiet()
        world.history.rested = len(world.history.trace)
        if world.checks_next_turn:
            await aftermath.check_next_turn(world)
        if not self.real_time:
            await aftermath.check_rooms_go_dormant(world)


@contextmanager
def _interruptible() -> Iterator[None]:
    """In a group, Ctrl-C would be one failed test, and the next sweep would begin."""
    try:
        yield
    except BaseExceptionGroup as group:
        if group.subgroup(KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def _unlogged() -> Iterator[None]:
    """Thousands of injected crashes would bury the one trace that matters."""
    logger = logging.getLogger("nunchi_actors")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
