"""How attention and the participant call their back end: timed, metered, and through its queue."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar

import trio

from nunchi_actors.actors.messages import Asked, Compose, Judge, Noted, Spent, Stage, Took
from nunchi_actors.errors import BackendError
from nunchi_actors.kernel import attempt
from nunchi_actors.ports.queues import admission, asking, noting, spending

T = TypeVar("T")

_NOTABLE_WAIT_SECONDS = 0.1


async def call_backend(
    stage: Stage, call: Judge | Compose, work: Callable[[], Awaitable[T]], seconds: float
) -> T | BackendError:
    """Return the work's result or failure. A wait in our own queue is not part of `seconds`."""
    timeout = trio.move_on_after(seconds)
    admission.set(partial(_admit, stage, call, timeout))
    noting.set(lambda kind, detail: call.meter(Noted(kind, detail)))
    spending.set(lambda usage: call.meter(Spent(stage, usage)))
    asking.set(lambda model, has_answered: call.meter(Asked(stage, model, has_answered)))
    began = trio.current_time()
    try:
        with timeout:
            return await attempt(work)
    finally:
        call.meter(Took(stage, trio.current_time() - began))
    return BackendError("timeout", f"no answer within {seconds:g} s")


@asynccontextmanager
async def _admit(
    stage: Stage, call: Judge | Compose, clock: trio.CancelScope, name: str, max_concurrent: int
) -> AsyncIterator[None]:
    queued_at, deadline, clock.deadline = trio.current_time(), clock.deadline, math.inf
    async with AsyncExitStack() as held:
        try:
            await held.enter_async_context(call.admit(name, max_concurrent))
        finally:
            waited = trio.current_time() - queued_at
            clock.deadline = min(clock.deadline, deadline + waited)
            if waited >= _NOTABLE_WAIT_SECONDS:
                detail = f"{stage} waited {waited:.1f} s for {name} (max_concurrent)"
                call.meter(Noted("queued", detail))
        yield
