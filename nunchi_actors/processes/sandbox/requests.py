"""Reading what a confined program asks of the proxy. Only a host and a port are ever kept."""

import re
from urllib.parse import urlsplit, urlunsplit

import h11
import trio
from attrs import field, frozen

from .addresses import Address

MAX_HEAD_BYTES = 64 * 1024

_PRINTABLE_LINE = re.compile(rb"[ -~]+\r?\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class BadRequest(Exception):
    """It carries nothing of the request, so it is safe to record."""


@frozen
class Request:
    address: Address
    is_tunnel: bool
    first_bytes: bytes = field(repr=False)  # For the server, before all that the program sends.


async def read_request(stream: trio.abc.ReceiveStream) -> Request | None:
    """None if the program has closed the connection without a word."""
    data = b""
    while not _END_OF_HEAD.search(data) and len(data) <= MAX_HEAD_BYTES:
        if not (chunk := await stream.receive_some()):
            break
        data += chunk
        if not _PRINTABLE_LINE.match(data.rstrip(b"\r") + b"\n"):
            raise BadRequest
    try:
        return _parse(data) if data else None
    except (h11.ProtocolError, ValueError):
        raise BadRequest from None


def _parse(data: bytes) -> Request:
    connection = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
    # h11 insists on a Host header, which many clients leave out of a CONNECT. We never read it.
    connection.receive_data(re.sub(rb"\A(CONNECT \S+ HTTP/1)\.1", rb"\1.0", data))
    request = connection.next_event()
    if not isinstance(request, h11.Request):
        raise BadRequest
    target, rest = request.target.decode("ascii"), connection.trailing_data[0]
    if request.method == b"CONNECT":
        if set(target) & set("/?#"):
            raise BadRequest
        return Request(Address.parse(target.rpartition("@")[2]), True, rest)
    if urlsplit(target).scheme != "http":
        raise BadRequest
    return Request(Address.of_url(target), False, _for_the_server(request, target) + rest)


def _for_the_server(request: h11.Request, url: str) -> bytes:
    """The connection ends with this request, as the next one may be for another server."""
    parts = urlsplit(url)
    headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in _HOP_HEADERS]
    is_upgrade = any(name == b"upgrade" for name, _ in request.headers)
    forwarded = h11.Request(
        method=request.method,
        target=urlunsplit(("", "", parts.path or "/", parts.query, "")),
        headers=[
            (b"Host", parts.netloc.rpartition("@")[2].encode()),
            *headers,
            (b"Connection", b"Upgrade" if is_upgrade else b"close"),
        ],
    )
    return h11.Connection(h11.CLIENT).send(forwarded)
