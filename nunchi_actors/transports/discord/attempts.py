"""Watches each HTTP attempt that discord.py makes for one call, and can veto the next.

A discord.py request must never be cancelled: that can leave its rate limiter locked for good.
So a call runs as an asyncio task of its own, and the caller waits here instead. aiohttp's trace
hooks run inside that task, after every rate-limit wait, which gives three things:

- an attempt that would start after the deadline raises instead;
- any attempt that was written and not plainly refused makes the call doubtful;
- the answer is ours as soon as it arrives, although discord.py may then sleep out its bucket.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any

import aiohttp
import trio

from nunchi_actors.errors import describe

from .answers import Answer

# Discord remembers a nonce for "a few minutes". Past this, a repeat could post twice.
NONCE_SECONDS = 60.0

_current: ContextVar["Attempts | None"] = ContextVar("attempts", default=None)


class Vetoed(Exception):
    pass


class Attempts:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.settled = trio.Event()
        self.limited_until = -math.inf  # When Discord will take the next such request.
        self.limited_globally = False
        self.has_secret_url = False
        self._unrefused = 0
        self._repeat_deadline = math.inf
        self._status: int | None = None
        self._body: Any = None
        self._error = "the rate limit left no time to try"

    @property
    def answer(self) -> Answer:
        return Answer(
            status=self._status, body=self._body, doubtful=self._unrefused > 0, error=self._error
        )

    def may_start(self, moment: float) -> bool:
        return moment < min(self.deadline, self._repeat_deadline if self._unrefused else math.inf)

    async def watch(self, call: Callable[[], Awaitable[object]], repeats: Sequence[float]) -> None:
        """The body of the asyncio task. `repeats` are the waits before each further call."""
        _current.set(self)
        try:
            for delay in (0, *repeats):
                await asyncio.sleep(delay)
                try:
                    await call()
                except Vetoed:
                    return
                except Exception as error:
                    self._error = describe(error)
                if self.settled.is_set() or self._status == 429:
                    return
        finally:
            self.settled.set()

    def _before_attempt(self) -> None:
        if not self.may_start(trio.current_time()):
            raise Vetoed

    def _before_writing(self) -> None:
        self._before_attempt()  # Again, because connecting takes time.
        if not self._unrefused:
            self._repeat_deadline = trio.current_time() + NONCE_SECONDS
        self._unrefused += 1
        self._status, self._body, self._error = None, None, "Discord did not answer in time"

    async def _after_answer(self, response: aiohttp.ClientResponse) -> None:
        if 400 <= response.status < 500 and response.status != 408:
            self._unrefused -= 1
        body = await response.read()
        try:
            self._body = json.loads(body)
        except ValueError:
            self._body = None
        self._status = response.status
        self._note_limits(response)
        if response.status == 429:
            if self.has_secret_url:
                raise Vetoed  # Or discord.py would log the URL.
            if not self.may_start(self.limited_until):
                self.settled.set()
        elif response.status < 500:
            self.settled.set()

    def _note_limits(self, response: aiohttp.ClientResponse) -> None:
        wait: Any = 0
        if response.status == 429:
            said = self._body if isinstance(self._body, dict) else {}
            wait = said.get("retry_after") or response.headers.get("Retry-After", 0)
            self.limited_globally = bool(said.get("global"))
        elif response.headers.get("X-RateLimit-Remaining") == "0":
            wait = response.headers.get("X-RateLimit-Reset-After", 0)
        try:
            self.limited_until = trio.current_time() + max(0.0, float(wait))
        except (TypeError, ValueError):
            self.limited_until = -math.inf


def trace_config() -> aiohttp.TraceConfig:
    """Hooks for discord.py's session. Its websocket handshakes pass through them unwatched."""

    async def on_start(*_: object) -> None:
        if attempts := _current.get():
            attempts._before_attempt()

    async def on_headers(*_: object) -> None:
        if attempts := _current.get():
            attempts._before_writing()

    async def on_end(_: object, __: object, params: aiohttp.TraceRequestEndParams) -> None:
        if attempts := _current.get():
            await attempts._after_answer(params.response)

    config = aiohttp.TraceConfig()
    config.on_request_start.append(on_start)
    config.on_request_headers_sent.append(on_headers)
    config.on_request_end.append(on_end)
    return config
