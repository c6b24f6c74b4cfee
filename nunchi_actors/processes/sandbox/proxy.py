"""The one way out: CONNECT and plain HTTP, to the allowed addresses alone.

A request is judged by its target, before any name is looked up. From there on bytes are only
copied, and only to that server.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from http import HTTPStatus

import trio
from attrs import frozen

from .addresses import Address
from .dialling import Dialler, Unreachable
from .ledger import Verdict
from .requests import BadRequest, Request, read_request

MAX_CONNECTIONS = 64
_HEAD_SECONDS = 30
_CONNECT_SECONDS = 30
_LINGER_SECONDS = 5

Record = Callable[[Verdict, str], None]


@frozen
class Proxy:
    allowed: Collection[Address]
    record: Record
    dialler: Dialler

    async def serve(self, listener: trio.SocketListener) -> None:
        slots = trio.Semaphore(MAX_CONNECTIONS)

        async def handle(client: trio.SocketStream) -> None:
            with client.socket, suppress(trio.BrokenResourceError):
                await self._handle(client)
            slots.release()

        async with trio.open_nursery() as nursery:
            while True:
                await slots.acquire()
                nursery.start_soon(handle, await listener.accept())

    async def _handle(self, client: trio.SocketStream) -> None:
        try:
            with trio.fail_after(_HEAD_SECONDS):
                request = await read_request(client)
        except trio.TooSlowError:
            return
        except BadRequest:
            self.record("deny", "a malformed request")
            await _refuse(client, HTTPStatus.BAD_REQUEST, "This is no request for a proxy.")
            return
        if request and request.address not in self.allowed:
            self.record("deny", str(request.address))
            await _refuse(client, HTTPStatus.FORBIDDEN, f"{request.address} is not allowed.")
        elif request:
            await self._relay(client, request)

    async def _relay(self, client: trio.SocketStream, request: Request) -> None:
        server, early, problem = None, b"", "no answer in time"
        try:
            with trio.move_on_after(_CONNECT_SECONDS):
                server, early = await self.dialler.dial(request.address)
        except Unreachable as error:
            problem = str(error)
        finally:  # Also when the turn ends first: the attempt has been made.
            if server is None:
                self.record("fail", f"{request.address} ({problem})")
        if server is None:
            await _refuse(client, HTTPStatus.BAD_GATEWAY, f"{request.address}: {problem}")
            return
        with server.socket:
            self.record("allow", str(request.address))
            if request.is_tunnel:
                early = b"HTTP/1.1 200 Connection established\r\n\r\n" + early
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_copy, client, server, request.first_bytes)
                await _copy(server, client, early)
                nursery.cancel_scope.deadline = trio.current_time() + _LINGER_SECONDS


async def _copy(source: trio.SocketStream, sink: trio.SocketStream, first: bytes) -> None:
    with suppress(trio.BrokenResourceError):
        await sink.send_all(first)
        async for chunk in source:
            await sink.send_all(chunk)
    with suppress(trio.BrokenResourceError):
        await sink.send_eof()


async def _refuse(client: trio.SocketStream, status: HTTPStatus, reason: str) -> None:
    body = f"nunchi-trio: {reason}\n"
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\n"
        f"Content-Length: {len(body.encode())}\r\nConnection: close\r\n\r\n"
    )
    with trio.move_on_after(_LINGER_SECONDS):
        await client.send_all((head + body).encode())
        await client.send_eof()
        async for _ in client:  # Closing on an unread body would reset it, and lose our answer.
            pass
