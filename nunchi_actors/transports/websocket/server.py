"""One port that answers plain GET requests with h11, and hands upgrades to trio-websocket.

Each connection carries one request. Nothing that a client does reaches beyond its connection.
"""

import errno
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager

import h11
import trio
from attrs import evolve
from trio_websocket import ConnectionClosed
from wsproto.utilities import ProtocolError

from nunchi_actors.errors import TransportError

from .access import Address, Foreign, HttpRequest, Refused
from .exchange import TALK_SECONDS, Exchange, Response, encode_response, receive_request

logger = logging.getLogger(__name__)

MAX_HEAD_BYTES = 32 * 1024
MAX_STRANGERS = 128  # Connections that have yet to send a request. The oldest makes way.
COMPLAINT_SECONDS = 5.0  # At most one refusal is logged in this time.

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError)


# Gives the response, or None once it has finished with the exchange as a WebSocket.
Handler = Callable[[Exchange], Awaitable[Response | None]]


class Server:
    """Listens on one address, and gives each admitted request to a handler.

    `remedy` says how to choose another port, and `allow_with` how to admit another name.

    `headers` go with every plain response.
    """

    def __init__(
        self,
        name: str,
        address: Address,
        remedy: str,
        headers: Mapping[str, str] | None = None,
        *,
        allow_with: str = "the address",
    ) -> None:
        self.address = address  # Once it listens, this has the real port, also for a restart.
        self._name = name
        self._remedy = remedy
        self._allow_with = allow_with
        self._headers = {**(headers or {}), "Connection": "close"}
        self._strangers: dict[trio.CancelScope, None] = {}
        self._complained_at = -math.inf

    @contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
            cause = "the port is in use" if is_taken else getattr(error, "strerror", error)
            where = f"{self.address.host} port {self.address.port}"
            raise TransportError(
                f"{self._name} cannot listen on {where}: {cause}; {self._remedy}"
            ) from None

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[list[trio.SocketListener]]:
        with self._naming_the_cause():
            listeners = await trio.open_tcp_listeners(self.address.port, host=self.address.host)
        try:
            self.address = evolve(self.address, port=listeners[0].socket.getsockname()[1])
            yield listeners
        finally:
            for listener in listeners:
                listener.socket.close()

    async def serve(self, listeners: list[trio.SocketListener], handler: Handler) -> None:
        if not self.address.is_loopback:
            logger.warning("%s is open to the network, unencrypted; put TLS before it", self._name)

        async def attend(stream: trio.SocketStream) -> None:
            try:
                await self._exchange(stream, handler)
            except* (*_GONE, ConnectionClosed, ProtocolError):
                pass
            except* Exception:
                logger.exception("%s: a connection failed", self._name)

        await trio.serve_listeners(attend, listeners)

    async def _exchange(self, stream: trio.SocketStream, handler: Handler) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        request = None
        try:
            with self._as_stranger():
                request, received = await receive_request(http, stream)
            self.address.admit(request)
            if request.method not in ("GET", "HEAD"):
                raise Refused(405, "only GET is served")
            response = await handler(Exchange(request, stream, received))
        except Refused as refusal:
            self._complain(refusal, request)
            response = Response(refusal.status, f"{refusal}\n".encode())
        if response:
            has_body = request is None or request.method != "HEAD"
            with trio.fail_after(TALK_SECONDS):
                data = encode_response(http, response, self._headers, has_body=has_body)
                await stream.send_all(data)
                await stream.send_eof()
            # Closing on unread input resets the connection, which can lose the response.
            with self._as_stranger():
                while await stream.receive_some():
                    pass

    @contextmanager
    def _as_stranger(self) -> Iterator[None]:
        if len(self._strangers) >= MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.cancel()
        with trio.fail_after(TALK_SECONDS) as scope:
            self._strangers[scope] = None
            try:
                yield
            finally:
                self._strangers.pop(scope, None)

    def _complain(self, refusal: Refused, request: HttpRequest | None) -> None:
        now = trio.current_time()
        if request and refusal.status != 404 and now >= self._complained_at + COMPLAINT_SECONDS:
            self._complained_at = now
            host, origin = (request.headers.get(name, "")[:100] for name in ("host", "origin"))
            why = f"{refusal} (Host {host!r}, Origin {origin!r})"
            if isinstance(refusal, Foreign):
                why += f"; if it is yours, allow it with {self._allow_with}"
            logger.warning("%s refused a client: %s", self._name, why)
