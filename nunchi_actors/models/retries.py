"""Asking a provider again after a passing failure, at a pace that all of its callers share.

Every wait here is an ordinary sleep inside the turn, so a cancel ends it at once. A wait that
would outlast the turn is not begun: the failure is raised, and the room backs off instead.
"""

import math
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from .refusals import ModelError

T = TypeVar("T")
Note = Callable[[str, str], None]  # Records a kind and a detail, for `why` to show.

DEFAULT_MAX_RETRIES = 8
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 4.0
_LONGEST_WAIT_SECONDS = 600.0  # For one named wait, and for all the waits of one question.
_ANSWER_SECONDS = 1.0  # What must be left of the turn, after a wait, for a try to be worth it.
_PLACE_SECONDS = 10.0  # After this long in line a request goes anyway: those ahead may hang.


class Transient(Exception):
    """A failure that may pass. `error` is raised if it does not."""

    def __init__(self, error: ModelError) -> None:
        self.error = error


class Pace:
    """What one back end has asked of all its callers: to wait, or to send fewer at once.

    A provider that takes fewer requests at once than we send refuses the rest with 429. Left to
    themselves, those would lose each free place to a newer request. So a 429 lowers the number of
    places to what the provider is serving, requests take them in order, and answers raise it again.
    """

    def __init__(self) -> None:
        self.held_until = -math.inf
        self.held_by: ModelError | None = None
        self.in_flight = 0
        self.places = trio.CapacityLimiter(math.inf)
        self._answers = 0

    def hold(self, error: ModelError) -> None:
        """Keep every request back for as long as the error names. Nothing shortens that."""
        seconds = min(error.retry_after_seconds or 0, _LONGEST_WAIT_SECONDS)
        if seconds and (until := trio.current_time() + seconds) > self.held_until:
            self.held_until, self.held_by = until, error

    def narrow(self) -> None:
        """Leave only as many places as there are requests in flight."""
        if self.in_flight:
            self.places.total_tokens = min(self.places.total_tokens, self.in_flight)
            self._answers = 0

    def widen(self) -> None:
        """Add a place once each has had an answer, and lift the limit when nobody needs one."""
        self._answers += 1
        if not self.in_flight and not self.places.statistics().tasks_waiting:
            self.places.total_tokens = math.inf
        elif self._answers >= self.places.total_tokens:
            self.places.total_tokens += 1
            self._answers = 0


_paces = trio.lowlevel.RunVar[defaultdict[str, Pace]]("paces")


def pace_of(concurrency_key: str) -> Pace:
    """Return the pace that all agents and stages with this back end share, in this trio run."""
    try:
        return _paces.get()[concurrency_key]
    except LookupError:
        _paces.set(defaultdict(Pace))
        return _paces.get()[concurrency_key]


class Retries:
    """The tries of one question."""

    def __init__(self, pace: Pace, max_retries: int, note: Note) -> None:
        self._pace = pace
        self._max_retries = max_retries
        self._note = note
        self._tries = self._failures = 0
        self._last_start = min(
            trio.current_effective_deadline() - _ANSWER_SECONDS,
            trio.current_time() + _LONGEST_WAIT_SECONDS + _ANSWER_SECONDS,
        )

    async def run(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make the request until it raises no `Transient`. Raises `ModelError` on giving up."""
        while True:
            try:
                return await self._try(request)
            except Transient as failure:
                error = failure.error
            await self._pause_after(error)

    async def _try(self, request: Callable[[], Awaitable[T]]) -> T:
        pace, has_place = self._pace, False
        await self._wait_out_hold()
        try:
            has_place = await self._take_place()
            await self._wait_out_hold()
            self._tries += 1
            pace.in_flight += 1
            try:
                result = await request()
            finally:
                pace.in_flight -= 1
            pace.widen()
            return result
        except Transient as failure:
            # Before the place is given up, or the next in line would be refused as well.
            pace.hold(failure.error)
            if failure.error.code == "rate-limited":
                pace.narrow()
            raise
        finally:
            if has_place:
                pace.places.release()

    async def _take_place(self) -> bool:
        places = self._pace.places
        if places.available_tokens < 1:
            self._note("waited", "for a place, because the provider takes fewer requests at once")
        seconds = min(_PLACE_SECONDS, (self._last_start - trio.current_time()) / 2)
        with trio.move_on_after(max(seconds, 0)):
            await places.acquire()
            return True
        return False

    async def _wait_out_hold(self) -> None:
        pace = self._pace
        while (cause := pace.held_by) and (left := pace.held_until - trio.current_time()) > 0:
            if pace.held_until > self._last_start:
                said = f"not asked for another {math.ceil(left)} s, after: {cause.cause}"
                raise ModelError(cause.code, said, cause.remedy, retry_after_seconds=left)
            self._note("waited", f"{left:.1f} s, as the provider asked")
            await trio.sleep_until(pace.held_until)

    async def _pause_after(self, error: ModelError) -> None:
        # A provider that is serving our other requests is busy, not failing.
        is_busy = error.code == "rate-limited" and self._pace.in_flight > 0
        self._failures += not is_busy
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(self._tries - 1, 8), _LONGEST_PAUSE_SECONDS)
        named = error.retry_after_seconds or 0
        start = trio.current_time() + max(pause * random.uniform(0.5, 1), named)
        if not self._max_retries or self._failures > self._max_retries or start > self._last_start:
            tries = f" (tried {self._tries} times)" if self._tries > 1 else ""
            raise ModelError(
                error.code,
                error.cause + tries,
                error.remedy,
                retry_after_seconds=error.retry_after_seconds,
            )
        self._note(
            "retried", f"{error.code}: {error.cause}" + (f"; waited {named:g} s" if named else "")
        )
        await trio.sleep_until(start)
