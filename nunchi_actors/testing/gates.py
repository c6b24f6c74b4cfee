"""Gates hold a turn at a named stage, so that a test can act at exactly that point."""

from collections.abc import Awaitable, Callable
from typing import Literal, get_args

import trio

# `ready` is before the intent, `intent` between it and the commit point, `effect` after that.
Stage = Literal["attention", "participant", "stage", "ready", "intent", "effect"]


class Gate:
    """Made by `World.hold`. It holds every turn that comes to it, until it is released."""

    def __init__(
        self, stage: Stage, room: str | None, quiet: Callable[[], Awaitable[None]]
    ) -> None:
        if stage not in get_args(Stage):
            raise ValueError(f"{stage!r} is not one of {', '.join(get_args(Stage))}")
        self.stage = stage
        self.room = room
        self._quiet = quiet
        self._reached = trio.Event()
        self._released = trio.Event()

    async def reached(self) -> bool:
        """Wait for a turn to arrive. False if the rooms fall idle first, as after a fault."""

        async def race(wait: Callable[[], Awaitable[None]]) -> None:
            await wait()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(race, self._quiet)
            await race(self._reached.wait)
        return self._reached.is_set()

    def release(self) -> None:
        self._released.set()

    def holds(self, stage: Stage, room: str | None) -> bool:
        return stage == self.stage and self.room in (None, room) and not self._released.is_set()

    async def wait(self) -> None:
        self._reached.set()
        await self._released.wait()
