"""Attention alone, for a program that takes its own turns and does its own sending."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

import trio

from nunchi_actors.actors.sitting import Sitting
from nunchi_actors.contract import Actor, Event, Place
from nunchi_actors.kernel import commit_point
from nunchi_actors.ports import (
    Agent,
    Attention,
    AttentionPolicy,
    Limits,
    Manners,
    Outlet,
    Room,
    Turn,
)

from .opening import open_runtime
from .room import RoomHandle, place_named
from .runtime import Runtime

_MANNERS = Manners()


class Watcher:
    """Events go in through `observe`, and `async for` gives a `Turn` for each wake.

    A room's turn lasts until the task that took it asks for the next one. Events that arrive
    meanwhile make one further opportunity. Several tasks may iterate at once.
    """

    def __init__(self, runtime: Runtime, describe: Callable[..., Agent]) -> None:
        self.runtime = runtime
        self._agent = describe(participant=self._hand_over)
        self._offer, self._offered = trio.open_memory_channel[tuple[Turn, trio.Event]](0)
        self._taken: dict[trio.lowlevel.Task, trio.Event] = {}

    async def observe(
        self,
        event: Event,
        *,
        room: str | Place,
        actors: Mapping[str, Actor] | None = None,
        context_only: bool = False,
    ) -> None:
        """As `Room.observe`. Include the program's own posts, with its id as their author."""
        await self.room(room).observe(event, actors=actors, context_only=context_only)

    def room(self, room: str | Place) -> Room:
        """For `edit`, `delete`, `gap` and `cancel`, which drops a wake that is not yet taken."""
        place = room if isinstance(room, Place) else place_named(room)
        return RoomHandle(self.runtime._commons, self._agent, place, Outlet(), None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Turn:
        task = trio.lowlevel.current_task()
        if task in self._taken:
            self._taken.pop(task).set()
        turn, done = await self._offered.receive()
        self._taken = {other: event for other, event in self._taken.items() if not event.is_set()}
        self._taken[task] = done
        return turn

    async def _hand_over(self, turn: Turn) -> None:
        assert isinstance(turn.services, Sitting)
        done = trio.Event()
        await commit_point()
        await self._offer.send((turn, done))
        turn.services.log.hand_over()
        try:
            await done.wait()
        finally:
            done.set()


@asynccontextmanager
async def open_attention(
    state_directory: str | os.PathLike[str],
    *,
    id: str,
    attention: Attention | None,
    names: Iterable[str] = (),
    instructions: str = "",
    attention_policy: AttentionPolicy | None = None,
    limits: Limits | None = None,
    manners: Manners | None = _MANNERS,
) -> AsyncIterator[Watcher]:
    """Observation, coalescing, routing and receipts, with no transport and no participant."""
    describe = partial(
        Agent,
        id=id,
        names=names,
        instructions=instructions,
        attention=attention,
        attention_policy=attention_policy or AttentionPolicy(),
        limits=limits or Limits(),
        manners=manners,
    )
    async with open_runtime(state_directory) as runtime:
        watcher = Watcher(runtime, describe)
        await runtime._commons.prepare(watcher._agent)
        yield watcher
