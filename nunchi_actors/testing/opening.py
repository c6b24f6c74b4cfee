"""A world without a sweep, for an ordinary async test."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .aftermath import check_expectations
from .invariants import check_invariants
from .scheduling import no_leftovers
from .world import World


@asynccontextmanager
async def open_world(image: bytes | None = None) -> AsyncIterator[World]:
    """A world for an ordinary async test. Leaving the block checks the invariants.

    An earlier world's `store.image` makes it a restart, from what was durable then.
    """
    world = World(image)
    observer = _Observer(world)
    with world.cleanup:
        trio.lowlevel.add_instrument(observer)
        world.cleanup.callback(trio.lowlevel.remove_instrument, observer)
        with no_leftovers(world.history, processes=True, tasks=observer.tasks_of_turns.copy):
            async with world.opened():
                yield world
                if world.saboteur.is_idle():
                    world.history.rested = len(world.history.trace)
        check_expectations(world)
        check_invariants(world)
        if problems := world.history.problems:
            raise AssertionError("\n".join((*problems, *map(str, world.history.trace))))


class _Observer(trio.abc.Instrument):
    """Counts steps, and tells the tasks that turns start from those of the test around them."""

    def __init__(self, world: World) -> None:
        self.tasks_of_turns: set[trio.lowlevel.Task] = set()
        self._world = world

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._world.history.step += 1

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        if trio.lowlevel.in_trio_task() and self._world.journal.current_turn():
            self.tasks_of_turns.add(task)

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self.tasks_of_turns.discard(task)
