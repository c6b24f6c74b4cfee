"""discord.py's client on an asyncio loop of its own, and REST calls that trio may abandon."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import discord
import trio
import trio_asyncio
from discord.http import HTTPClient, Route

from .account import Account
from .answers import Answer
from .attempts import Attempts, trace_config
from .recent import Recent

LOOKUP_SECONDS = 5.0
LOGIN_SECONDS = 30.0
CLOSE_SECONDS = 2.0
_REPEAT_DELAYS = (0.25, 1.0)
_GLOBAL = "global"


class _Http(HTTPClient):
    """Sends to one account's URL. discord.py's own setting is shared by the whole process."""

    api_url: str | None = None

    async def request(self, route: Route, **options: Any) -> Any:
        if self.api_url is not None:
            route.url = self.api_url.rstrip("/") + route.url.removeprefix(Route.BASE)
        return await super().request(route, allow_redirects=False, **options)


class Client:
    def __init__(self, loop: Any, account: Account, intents: discord.Intents) -> None:
        # There is no voice here, so warnings about its missing libraries would only mislead.
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        # Where orjson is installed discord.py reads with it, and one lone surrogate in anybody's
        # message would then end the session.
        discord.utils._from_json = json.loads  # type: ignore[assignment]
        self.loop = loop
        self.account = account
        self.library = discord.Client(
            intents=intents,
            shard_id=account.shard_id,
            shard_count=account.shard_count,
            heartbeat_timeout=600,  # The gateway's own watchdog is quicker.
            max_messages=None,
        )
        http = _Http(loop, http_trace=trace_config())
        http.api_url = account.api_url
        self.library.http = self.library._connection.http = http
        self._tasks: set[asyncio.Task[None]] = set()
        self._effects: set[Attempts] = set()
        self._limited_until: Recent[float] = Recent(1024)

    async def log_in(self) -> Answer:
        """Call once, before anything else. The body is the bot's user."""

        async def log_in() -> None:
            await self.library.__aenter__()
            await self.library.http.static_login(self.account.token)

        attempts = Attempts(trio.current_time() + LOGIN_SECONDS)
        return await self._call(attempts, log_in, repeats=())

    async def request(
        self,
        method: str,
        path: str,
        *,
        options: dict[str, Any] | None = None,
        **parameters: Any,
    ) -> Answer:
        """A brief call, and no effect. `options` are aiohttp's, such as `json` or `params`.

        A read is repeated after a reset or a 503, which discord.py does not do.
        """
        attempts = Attempts(trio.current_time() + LOOKUP_SECONDS)
        call = self._request(attempts, method, path, options or {}, parameters)
        return await self._call(attempts, call, repeats=_REPEAT_DELAYS if method == "GET" else ())

    def request_nowait(
        self, method: str, path: str, *, options: dict[str, Any], **parameters: Any
    ) -> None:
        """A brief call for cleanup, whose answer nobody reads. Closing awaits it."""
        attempts = Attempts(trio.current_time() + CLOSE_SECONDS)
        task = self._start(attempts, self._request(attempts, method, path, options, parameters), ())
        self._effects.add(attempts)
        task.add_done_callback(lambda _: self._effects.remove(attempts))

    async def perform(
        self,
        method: str,
        path: str,
        *,
        deadline: float,
        options: dict[str, Any] | None = None,
        **parameters: Any,
    ) -> Answer:
        """An effect that is safe to repeat, as it is after a reset or a 503. Closing awaits it."""
        attempts = Attempts(deadline)
        call = self._request(attempts, method, path, options or {}, parameters)
        self._effects.add(attempts)
        try:
            return await self._call(attempts, call, repeats=_REPEAT_DELAYS)
        finally:
            self._effects.remove(attempts)
            key = _GLOBAL if attempts.limited_globally else str(parameters.get("channel_id"))
            self._limited_until.put(key, attempts.limited_until)

    def limited_until(self, channel_id: str) -> float:
        """When Discord last said that it would take another effect in this channel."""
        return max(self._limited_until.get(key) or -math.inf for key in (_GLOBAL, channel_id))

    def _request(
        self,
        attempts: Attempts,
        method: str,
        path: str,
        options: dict[str, Any],
        parameters: dict[str, Any],
    ) -> Callable[[], Awaitable[object]]:
        attempts.has_secret_url = "webhook_token" in parameters

        def call() -> Awaitable[object]:
            # An attempt that hangs holds its bucket. Timing out is an error that discord.py
            # cleans up after, which a cancel is not.
            timeout = aiohttp.ClientTimeout(total=max(attempts.deadline - trio.current_time(), 1))
            route = Route(method, path, **parameters)
            return self.library.http.request(route, timeout=timeout, **options)

        return call

    async def _call(
        self,
        attempts: Attempts,
        call: Callable[[], Awaitable[object]],
        *,
        repeats: tuple[float, ...],
    ) -> Answer:
        await trio.lowlevel.checkpoint()
        if self.loop.is_closed():
            return Answer(error="the connection to Discord is closed")
        self._start(attempts, call, repeats)
        try:
            with trio.move_on_at(attempts.deadline):
                await attempts.settled.wait()
        finally:
            attempts.deadline = -math.inf
        return attempts.answer

    def _start(
        self, attempts: Attempts, call: Callable[[], Awaitable[object]], repeats: tuple[float, ...]
    ) -> asyncio.Task[None]:
        task: asyncio.Task[None] = self.loop.create_task(attempts.watch(call, repeats))
        self._tasks.add(task)  # The loop itself holds its tasks only weakly.
        task.add_done_callback(self._tasks.discard)
        return task

    async def _close(self) -> None:
        for attempts in list(self._effects):
            with trio.move_on_at(attempts.deadline):
                await attempts.settled.wait()
        with trio.move_on_after(CLOSE_SECONDS):
            await self.loop.run_aio_coroutine(self.library.http.close())


@asynccontextmanager
async def open_client(account: Account, *, members: bool = False) -> AsyncIterator[Client]:
    intents = discord.Intents(
        guilds=True, messages=True, reactions=True, message_content=True, members=members
    )
    async with trio_asyncio.open_loop() as loop:
        client = Client(loop, account, intents)
        try:
            yield client
        finally:
            with trio.CancelScope(shield=True):  # Each step inside has a deadline.
                await client._close()
