"""Opening and closing a runtime."""

import itertools
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from nunchi_actors.errors import JournalError
from nunchi_actors.journal import Clock, Journal, Store, TurnRecord
from nunchi_actors.kernel import plain_exceptions
from nunchi_actors.supervisors.runtime import runtime_tree

from .commons import Commons
from .retention import Retention
from .runtime import Runtime

DAY_SECONDS = 86_400


@asynccontextmanager
async def open_runtime(
    state_directory: str | os.PathLike[str],
    *,
    on_turn: Callable[[TurnRecord], None] | None = None,
    retention_days: float = 30,
) -> AsyncIterator[Runtime]:
    """Run agents for the length of the block.

    Leaving it, normally or by cancellation, cancels uncommitted work and waits for committed
    effects and their receipts. Exceptions come out as they were raised, not in a group.
    """
    if not retention_days > 0:
        raise ValueError(f"retention_days must be above zero, not {retention_days!r}")
    directory = Path(state_directory)
    clock = Clock(time.time, _ids())
    # A mock clock would leap over a real thread, and would leave the time of day behind.
    is_real = not hasattr(trio.lowlevel.current_clock(), "autojump_threshold")
    if not is_real:
        offset = time.time() - trio.current_time()
        clock = Clock(lambda: offset + trio.current_time(), clock.new_id)
    store = (
        await trio.to_thread.run_sync(Store.open, directory) if is_real else Store.open(directory)
    )
    try:
        journal = Journal(store, threaded=is_real)
        async with assemble_runtime(journal, clock, retention_days=retention_days) as runtime:
            if on_turn:
                runtime.subscribe(on_turn)
            yield runtime
    finally:
        store.close()


def _ids() -> Callable[[], str]:
    """Unique, and rising: random ones would scatter each commit over the journal's indexes."""
    numbers = itertools.count(secrets.randbits(31))
    return lambda: f"{int(time.time()):08x}{next(numbers) % 2**32:08x}"


@asynccontextmanager
async def assemble_runtime(
    journal: Journal, clock: Clock, *, retention_days: float = 30
) -> AsyncIterator[Runtime]:
    """`open_runtime` from its parts, for simulation."""
    failures: list[Exception] = []
    retention = Retention(journal, clock, retention_days * DAY_SECONDS)

    def escalate(failure: Exception) -> None:
        failures.append(failure)
        nursery.cancel_scope.cancel()

    commons = Commons(journal, clock, retention, escalate)
    root = runtime_tree(journal, retention.run, commons.services, commons.rooms)
    with plain_exceptions():
        async with trio.open_nursery() as nursery:
            await nursery.start(root.run)
            await commons.restore()
            yield Runtime(commons, root)
            nursery.cancel_scope.cancel()
    if failures:
        raise failures[0]
    if journal.failure:
        raise JournalError(f"{journal.failure}. Its latest rows were not stored")
