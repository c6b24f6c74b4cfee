"""Calling other people's code. Its failure is a value: only our own bugs crash an actor."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

import trio

from nunchi_actors.errors import BackendError, NunchiError, TurnError, describe, sole

logger = logging.getLogger(__name__)
T = TypeVar("T")


async def attempt(call: Callable[[], Awaitable[T]], seconds: float = math.inf) -> T | BackendError:
    """The result, or the failure. Cancellation from outside passes through."""
    with nullcontext() if seconds == math.inf else trio.move_on_after(seconds):
        try:
            return await call()
        except* Exception as raised:
            error = sole(raised)
        if isinstance(error, BackendError):
            if isinstance(error.retry_after_seconds, int | float | None):
                return error
            return BackendError("failure", f"{error}; its retry_after_seconds must be a number")
        if isinstance(error, TypeError) and "'await' expression" in str(error):
            return BackendError("failure", f"{describe(error)}; is the function an `async def`?")
        if not isinstance(error, NunchiError):
            logger.debug("a back end raised", exc_info=error)
        return BackendError(
            "rejected" if isinstance(error, TurnError) else "failure", describe(error)
        )
    return BackendError("timeout", f"no answer within {seconds:g} s")


def lend_stack(held: ExitStack) -> ExitStack:
    """A stack that closes with `held`. Its clean-ups can neither raise nor swallow a cancel."""
    lent = ExitStack()

    @held.callback
    def close() -> None:
        try:
            lent.close()
        except Exception as error:
            logger.warning("a clean-up raised %s", describe(error))

    return lent


@contextmanager
def plain_exceptions() -> Iterator[None]:
    """Around a nursery: raise its one failure as it was raised, rather than in a group."""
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
    """Safe to drop: the next checkpoint in a cancelled scope raises it again."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_cancellation, error.exceptions))
    return isinstance(error, trio.Cancelled)
