"""The stand-in's HTTP/1.1 server, on h11, and the ways in which a request can go wrong."""

import json
import socket
import struct
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email import policy
from email.parser import BytesParser
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import h11
import trio
from attrs import define, field, frozen

MAX_BODY_BYTES = 25 * 1024 * 1024


@define
class RestRequest:
    """A request as the stand-in received it."""

    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)  # With lower-case names.
    json: Any = None
    files: dict[str, bytes] = field(factory=dict, repr=False)
    kind: str = "unknown"  # The route's name, as in `Fault.on`.
    status: int | None = None  # None until it is answered.


@define
class RestResponse:
    """An answer to a request."""

    status: int
    body: Any = None  # Bytes go as they are, and anything else but None as JSON.
    headers: dict[str, str] = field(factory=dict)


class Refusal(Exception):
    """An error response, with one of Discord's JSON error codes."""

    def __init__(self, status: int, code: int, message: str) -> None:
        self.response = RestResponse(status, {"message": message, "code": code})


Handler = Callable[[RestRequest], Awaitable[RestResponse | None]]


async def serve_connection(handle: Handler, stream: trio.SocketStream) -> None:
    """Answer the requests on a connection. When `handle` gives None, reset it."""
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


async def _read(connection: h11.Connection, stream: trio.SocketStream) -> RestRequest | None:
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


def _parse(head: h11.Request, body: bytes) -> RestRequest:
    target = urlsplit(head.target.decode())
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    request = RestRequest(head.method.decode(), target.path, dict(parse_qsl(target.query)), headers)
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


def _encode(connection: h11.Connection, response: RestResponse) -> bytes:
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


class Hold:
    """Keeps a request in flight until `release`. Safe to use from any thread."""

    def __init__(self) -> None:
        self.reached = False
        self._released = threading.Event()

    def release(self) -> None:
        self._released.set()

    async def wait(self) -> None:
        self.reached = True
        while not self._released.is_set():  # noqa: ASYNC110 (a trio.Event has one thread)
            await trio.sleep(0.01)


@frozen
class Fault:
    """What happens to one request. `Fault()` lets it through, to reach a later one.

    The request takes effect unless the fault gives a `status` or a `reset`; with `stored` it
    takes effect even so. A `hold` or a delay comes after that, and before the answer.
    """

    status: int | None = None
    on: str = field(default="post", kw_only=True)  # A route's name: see `rest.ROUTES`.
    stored: bool = field(default=False, kw_only=True)
    reset: bool = field(default=False, kw_only=True)
    retry_after: float = field(default=0.05, kw_only=True)  # For a 429.
    is_global: bool = field(default=False, kw_only=True)
    delay_seconds: float = field(default=0, kw_only=True)
    hold: Hold | None = field(default=None, kw_only=True)
    altered: Mapping[str, Any] = field(factory=dict, kw_only=True)  # Replaces keys of the answer.

    @property
    def takes_effect(self) -> bool:
        return self.stored or (self.status is None and not self.reset)

    def response(self, status: int) -> RestResponse:
        if status == 429:
            return rate_limited(self.retry_after, is_global=self.is_global)
        if status == 403:
            return RestResponse(status, {"message": "Missing Permissions", "code": 50013})
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        return RestResponse(status, {"message": f"{status}: {phrase}", "code": 0})


def rate_limited(retry_after: float, *, is_global: bool = False) -> RestResponse:
    body = {"message": "You are being rate limited.", "retry_after": retry_after}
    # discord.py takes a 429 without `Via` for a ban by the proxy in front of Discord.
    headers = {"Via": "1.1 google", "Retry-After": str(retry_after)}
    return RestResponse(429, {**body, "global": is_global}, headers)


@define
class Bucket:
    """Counts the requests under one rate limit."""

    limit: int
    seconds: float
    used: int = 0
    resets_at: float = 0

    def take(self) -> bool:
        now = trio.current_time()
        if now >= self.resets_at:
            self.used, self.resets_at = 0, now + self.seconds
        self.used += 1
        return self.used <= self.limit

    @property
    def reset_after(self) -> float:
        return round(max(self.resets_at - trio.current_time(), 0) + 0.001, 3)

    def headers(self, name: str) -> dict[str, str]:
        return {
            "X-RateLimit-Bucket": name,
            "X-RateLimit-Limit": str(self.limit),
            "X-RateLimit-Remaining": str(max(self.limit - self.used, 0)),
            "X-RateLimit-Reset-After": str(self.reset_after),
        }
