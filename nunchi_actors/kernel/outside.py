"""Calls other people's code. Its failure is a value: only our own bugs crash an actor."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from typing import TypeVar

import trio

from nunchi_actors.errors import BackendError, NunchiError, TurnError, describe, sole

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Takes a clean-up, and runs it when a turn or a proposal ends, however it ends.
AtEnd = Callable[[Callable[[], None]], object]


def split_failure(raised: BaseException) -> tuple[BaseException | None, BaseException | None]:
    """Return what must travel on (a real cancel, or Ctrl-C), and what is the code's own failure.

    `SystemExit`, asyncio's `CancelledError` and a `Cancelled` that no scope caused are failures.
    """
    passes: tuple[type[BaseException], ...] = (KeyboardInterrupt,)
    if trio.lowlevel.in_trio_task() and trio.current_effective_deadline() == -math.inf:
        passes += (trio.Cancelled,)
    if not isinstance(raised, BaseExceptionGroup):
        return (raised, None) if isinstance(raised, passes) else (None, raised)
    group, failure = raised.split(passes)
    passing: BaseException | None = group and (group.subgroup(KeyboardInterrupt) or group)
    while isinstance(passing, BaseExceptionGroup):  # Any one of them says all that there is to say.
        passing = passing.exceptions[0]
    return passing, failure and sole(failure)


async def attempt(call: Callable[[], Awaitable[T]], seconds: float = math.inf) -> T | BackendError:
    """Return the call's result, or whatever it raised as a `BackendError`. A cancel passes."""
    with nullcontext() if seconds == math.inf else trio.move_on_after(seconds):
        try:
            return await call()
        except BaseException as raised:
            passing, error = split_failure(raised)
            if passing is raised:
                raise
            if passing:
                raise passing from None
        assert error
        return _as_backend_error(error)
    return BackendError("timeout", f"no answer within {seconds:g} s")


def _as_backend_error(error: BaseException) -> BackendError:
    if isinstance(error, BackendError):
        if isinstance(error.retry_after_seconds, int | float | None):
            return error
        return BackendError("failure", f"{error}; its retry_after_seconds must be a number")
    if isinstance(error, TypeError) and "'await' expression" in describe(error):
        return BackendError("failure", f"{describe(error)}; is the function an `async def`?")
    if not isinstance(error, NunchiError):
        logger.debug("a back end raised", exc_info=error)
    return BackendError("rejected" if isinstance(error, TurnError) else "failure", describe(error))


@contextmanager
def logged(what: str) -> Iterator[None]:
    """Log whatever a block that never waits raises, and go on."""
    try:
        yield
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        logger.warning("%s raised %s", what, describe(error))
        logger.debug("%s raised", what, exc_info=error)


def aside(what: str, call: Callable[[], object]) -> None:
    """Make a call that never waits. What it raises is logged, and its context variables end."""
    with logged(what):
        copy_context().run(call)


@contextmanager
def lent_stack() -> Iterator[ExitStack]:
    """Lend a stack for the block. Its clean-ups can neither raise nor swallow a cancel."""
    lent = ExitStack()
    try:
        yield lent
    finally:
        with logged("a clean-up"):
            lent.close()


@contextmanager
def plain_exceptions() -> Iterator[None]:
    """Raise the one failure of the nursery inside as it was raised, rather than in a group."""
    try:
        yield
    except BaseExceptionGroup as group:
        failures = [e for e in group.exceptions if not _is_cancellation(e)]
        if len(failures) != 1:
            raise
        failure, context = failures[0], failures[0].__context__
        try:
            raise failure
        finally:
            failure.__context__ = context  # The group is no part of its story.


def _is_cancellation(error: BaseException) -> bool:
    """Whether it is safe to drop: the next checkpoint in a cancelled scope raises it again."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return isinstance(error, trio.Cancelled)
