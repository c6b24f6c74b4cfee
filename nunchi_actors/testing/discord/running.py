"""Starting the stand-in: in the caller's trio run, or in a thread for code that blocks."""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import trio
from trio_websocket import WebSocketServer

from nunchi_actors.errors import sole

from .server import serve_connection
from .standin import StandIn

LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def open_discord(
    *, heartbeat_seconds: float = 41.25, rate_limit: tuple[int, float] | None = (50, 1.0)
) -> AsyncIterator[StandIn]:
    """`rate_limit` is requests and seconds, for each route and channel. Discord's posts get 5, 5.

    It needs the real clock, as discord.py does.
    """
    discord = StandIn(heartbeat_seconds, rate_limit)
    try:
        async with trio.open_nursery() as nursery:
            web = await trio.open_tcp_listeners(0, host=LOOPBACK)
            sockets = await trio.open_tcp_listeners(0, host=LOOPBACK)
            discord.world.origin = f"http://{LOOPBACK}:{web[0].socket.getsockname()[1]}"
            discord.gateway.url = f"ws://{LOOPBACK}:{sockets[0].socket.getsockname()[1]}"
            serve = partial(serve_connection, discord.rest.handle)
            await nursery.start(trio.serve_listeners, serve, web)
            await nursery.start(WebSocketServer(discord.gateway.handle, sockets).run)
            yield discord
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = sole(group)
    else:
        return
    raise error


class _Blocking:
    """A `StandIn` whose methods run in its own thread. The `wait_` methods block."""

    def __init__(self, discord: StandIn, token: trio.lowlevel.TrioToken) -> None:
        self._discord = discord
        self._token = token

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._discord, name)
        if not inspect.ismethod(found):
            return found
        if inspect.iscoroutinefunction(found):
            return partial(self._wait, found)
        return partial(self._call, found)

    def _wait(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        return trio.from_thread.run(partial(method, *arguments, **options), trio_token=self._token)

    def _call(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Brief enough to make from another trio run, which `trio.from_thread` would refuse."""
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._token:
            return method(*arguments, **options)  # From a condition given to `wait_for`.
        result: Future[Any] = Future()

        def run() -> None:
            try:
                result.set_result(method(*arguments, **options))
            except Exception as error:
                result.set_exception(error)

        self._token.run_sync_soon(run)
        return result.result()


@contextmanager
def discord_in_thread(**options: Any) -> Iterator[Any]:
    """Like `open_discord`, for a test that is not async, such as one that runs the command."""
    started: Future[_Blocking] = Future()
    ended: Future[None] = Future()
    stop = trio.Event()

    async def serve() -> None:
        async with open_discord(**options) as discord:
            started.set_result(_Blocking(discord, trio.lowlevel.current_trio_token()))
            await stop.wait()

    def main() -> None:
        try:
            ended.set_result(trio.run(serve))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)

    thread = threading.Thread(target=main, name="discord stand-in", daemon=True)
    thread.start()
    discord = started.result()
    try:
        yield discord
    finally:
        if not ended.done():
            discord._token.run_sync_soon(stop.set)
        thread.join()
        ended.result()
