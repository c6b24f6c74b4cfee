"""Just enough of an HTTP/1.1 server, on h11, to answer discord.py and to hang up on it."""

import json
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email import policy
from email.parser import BytesParser
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import h11
import trio
from attrs import define, field

MAX_BODY_BYTES = 25 * 1024 * 1024


@define
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)  # With lower-case names.
    json: Any = None
    files: dict[str, bytes] = field(factory=dict, repr=False)
    kind: str = "unknown"  # The route's name, as in `Fault.on`.
    status: int | None = None  # None until it is answered.


@define
class Response:
    status: int
    body: Any = None  # Bytes go as they are, and anything else but None as JSON.
    headers: dict[str, str] = field(factory=dict)


class Refusal(Exception):
    """An error response, with one of Discord's JSON error codes."""

    def __init__(self, status: int, code: int, message: str) -> None:
        self.response = Response(status, {"message": message, "code": code})


Handler = Callable[[Request], Awaitable[Response | None]]


async def serve_connection(handle: Handler, stream: trio.SocketStream) -> None:
    """When `handle` gives None, the connection is reset."""
    connection = h11.Connection(h11.SERVER)
    with suppress(h11.RemoteProtocolError, trio.BrokenResourceError):
        while request := await _read(connection, stream):
            response = await handle(request)
            if response is None:
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return
            request.status = response.status
            await stream.send_all(_encode(connection, response))
            if connection.our_state is not h11.DONE:
                return
            connection.start_next_cycle()


async def _read(connection: h11.Connection, stream: trio.SocketStream) -> Request | None:
    head, body = None, bytearray()
    while len(body) <= MAX_BODY_BYTES:
        event = connection.next_event()
        if event is h11.NEED_DATA:
            connection.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage) and head is not None:
            return _parse(head, bytes(body))
        else:
            break
    return None


def _parse(head: h11.Request, body: bytes) -> Request:
    target = urlsplit(head.target.decode())
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    request = Request(head.method.decode(), target.path, dict(parse_qsl(target.query)), headers)
    content_type = headers.get("content-type", "")
    if content_type.startswith("multipart/"):
        envelope = f"Content-Type: {content_type}\r\n\r\n".encode() + body
        for part in BytesParser(policy=policy.HTTP).parsebytes(envelope).iter_parts():
            data: Any = part.get_payload(decode=True)
            if name := part.get_filename():
                request.files[name] = data
            else:
                body = data
    with suppress(ValueError):
        request.json = json.loads(body)
    return request


def _encode(connection: h11.Connection, response: Response) -> bytes:
    headers, body = dict(response.headers), response.body
    if body is None:
        body = b""
    elif not isinstance(body, bytes):
        body = json.dumps(body).encode()
        headers["Content-Type"] = "application/json"  # discord.py accepts no charset here.
    headers["Content-Length"] = str(len(body))
    head = h11.Response(status_code=response.status, headers=list(headers.items()))
    events = (head, h11.Data(data=body), h11.EndOfMessage())
    return b"".join(connection.send(event) or b"" for event in events)
