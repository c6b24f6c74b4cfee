"""What stands between a back end and the start of its program."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio
from attrs import field, frozen


@frozen
class Program:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    cwd: Path | None = None
    pass_fds: tuple[int, ...] = ()


# Gives the program to start instead, and holds whatever that needs until its group is dead.
Wrapper = Callable[[Program], AbstractAsyncContextManager[Program]]


@frozen
class Launcher:
    """Makes each run wait for one of `slots`, then lets `wrapper` confine it."""

    slots: trio.CapacityLimiter | None = None
    wrapper: Wrapper | None = None

    @asynccontextmanager
    async def prepare(self, program: Program) -> AsyncIterator[Program]:
        async with AsyncExitStack() as stack:
            if self.slots is not None:
                run = object()  # The borrower is the run, as one task may hold several.
                await self.slots.acquire_on_behalf_of(run)
                stack.callback(self.slots.release_on_behalf_of, run)
            if self.wrapper is not None:
                program = await stack.enter_async_context(self.wrapper(program))
            yield program


DIRECT = Launcher()
