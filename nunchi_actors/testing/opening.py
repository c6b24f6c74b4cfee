"""A world without a sweep, for an ordinary async test."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .aftermath import check_expectations
from .invariants import check_invariants
from .stepper import Stepper
from .world import World


@asynccontextmanager
async def open_world(image: bytes | None = None) -> AsyncIterator[World]:
    """A world for an ordinary async test. Leaving the block checks the invariants.

    An earlier world's `store.image` makes it a restart, from what was durable then.
    """
    world = World(image)
    stepper = Stepper(world)
    trio.lowlevel.add_instrument(stepper)
    with world.cleanup:
        try:
            async with world.opened():
                yield world
        finally:
            trio.lowlevel.remove_instrument(stepper)
        check_expectations(world)
        check_invariants(world)
        if problems := world.history.problems:
            raise AssertionError("\n".join((*problems, *map(str, world.history.trace))))
