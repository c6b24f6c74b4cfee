"""One HTTP request on a stream, and its response or its upgrade to a WebSocket."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import h11
import trio
from attrs import frozen
from trio_websocket import WebSocketConnection, wrap_server_stream

from .access import SUBPROTOCOL, HttpRequest, Refused

TALK_SECONDS = 10.0  # For a client to send its request, and again to take the answer.


@frozen
class Response:
    """A plain HTTP response."""

    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Exchange:
    """A request that has passed the Host and Origin checks."""

    def __init__(self, request: HttpRequest, stream: trio.abc.Stream, received: bytes) -> None:
        self.request = request
        self._stream = stream
        self._received = received

    @asynccontextmanager
    async def websocket(self, max_frame_size: int) -> AsyncIterator[WebSocketConnection]:
        stream = _Rewound(self._stream, self._received)
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in self.request.subprotocols else None
        async with trio.open_nursery() as nursery:
            with stream.until_closed, trio.fail_after(TALK_SECONDS):
                proposal = await wrap_server_stream(
                    nursery, stream, max_message_size=max_frame_size, receive_buffer_size=None
                )
                connection = await proposal.accept(subprotocol=subprotocol)
            if stream.until_closed.cancelled_caught:  # The library has answered with an error.
                raise trio.BrokenResourceError
            yield connection
            nursery.cancel_scope.cancel()


def encode_response(
    http: h11.Connection, response: Response, headers: Mapping[str, str], *, has_body: bool
) -> bytes:
    headers = {
        **headers,
        "Content-Type": response.content_type,
        "Content-Length": str(len(response.body)),
    }
    if response.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    reason = HTTPStatus(response.status).phrase
    head = h11.Response(status_code=response.status, reason=reason, headers=[*headers.items()])
    return http.send(head) + (response.body if has_body else b"")


async def receive_request(
    http: h11.Connection, stream: trio.abc.Stream
) -> tuple[HttpRequest, bytes]:
    """Read the head of a request. Returns it, with all the bytes that were read."""
    received = b""
    try:
        while (event := http.next_event()) is h11.NEED_DATA:
            chunk = bytes(await stream.receive_some(4096))
            received += chunk
            http.receive_data(chunk)
    except h11.RemoteProtocolError as error:
        raise Refused(error.error_status_hint, "this is not a usable HTTP request") from None
    if not isinstance(event, h11.Request):
        raise trio.BrokenResourceError
    headers: dict[str, str] = {}
    for raw_name, raw_value in event.headers:
        name, value = raw_name.decode(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return HttpRequest(event.method.decode(), event.target.decode("latin-1"), headers), received


class _Rewound(trio.abc.Stream):
    """A stream from its start again, since trio-websocket reads the request for itself."""

    def __init__(self, stream: trio.abc.Stream, received: bytes) -> None:
        self.until_closed = trio.CancelScope()
        self._stream = stream
        self._received = received

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if not self._received:
            return await self._stream.receive_some(max_bytes)
        await trio.lowlevel.checkpoint()
        data = self._received[:max_bytes]
        self._received = self._received[len(data) :]
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self.until_closed.cancel()
        with suppress(trio.BrokenResourceError):
            await self._stream.aclose()
