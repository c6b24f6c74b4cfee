"""The HTTP client under both SDKs. Importing this is slow, so `endpoint` does it in a thread."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import cache, partial

import httpx2

MAX_RESPONSE_BYTES = 8 * 1024 * 1024
# Only the connection has a time-out here: the caller's cancel scope bounds the rest.
TIMEOUT = httpx2.Timeout(None, connect=10)

_LIMITS = httpx2.Limits(max_connections=256, max_keepalive_connections=32)
_BAD_PROXY = (ImportError, ValueError, httpx2.InvalidURL)
_PLAIN_HEADERS = frozenset(
    ("accept", "anthropic-version", "content-length", "content-type", "host", "user-agent")
)


_certificates = cache(httpx2.create_ssl_context)  # Loading them takes longer than a request.


class TooLarge(httpx2.TransportError):
    pass


def http_client(credentials: Mapping[str, str], *, use_proxies: bool) -> httpx2.AsyncClient:
    """A pool that sends these credentials alone, follows no redirect and bounds each response."""

    async def set_headers(request: httpx2.Request) -> None:
        # The SDKs add keys, account ids and custom headers that they find in the environment.
        for name in set(request.headers) - _PLAIN_HEADERS:
            del request.headers[name]
        request.headers.update({**credentials, "accept-encoding": "identity"})

    async def bound_body(response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(aiter(response.stream), response.stream.aclose)
        if "content-encoding" in response.headers:  # Although we asked for none.
            packed = httpx2.Response(200, headers=response.headers, stream=response.stream)
            response.stream = _Bounded(packed.aiter_bytes(), packed.aclose)
            del response.headers["content-encoding"]
        response.encoding = "utf-8"  # A declared charset may be no text encoding at all.

    client = partial(
        httpx2.AsyncClient,
        timeout=TIMEOUT,
        limits=_LIMITS,
        verify=_certificates(),
        event_hooks={"request": [set_headers], "response": [bound_body]},
    )
    try:
        return client(trust_env=use_proxies)
    except _BAD_PROXY:
        # httpx2 gives up over any one proxy variable, even if no request would go that way.
        from httpx2._utils import get_environment_proxies

        proxies = get_environment_proxies().items()
        mounts = {pattern: _through(url, pattern) if url else None for pattern, url in proxies}
        return client(trust_env=False, mounts=mounts)


def _through(proxy: str, pattern: str) -> httpx2.AsyncBaseTransport:
    try:
        return httpx2.AsyncHTTPTransport(proxy=proxy, limits=_LIMITS, verify=_certificates())
    except _BAD_PROXY:
        return _UnusableProxy(f"{pattern.removesuffix('://').upper()}_PROXY")


class _UnusableProxy(httpx2.AsyncBaseTransport):
    """Names only the variable, whose value may hold a password."""

    def __init__(self, variable: str) -> None:
        self._variable = variable

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        raise httpx2.ProxyError(
            f"the proxy in {self._variable} cannot be used; give an http:// URL,"
            " or a socks5:// one after `pip install socksio`"
        )


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes], close: Callable[[], Awaitable[None]]) -> None:
        self._chunks = chunks
        self._close = close
        self._size = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        if self._size > MAX_RESPONSE_BYTES:
            raise TooLarge(f"its response is larger than {MAX_RESPONSE_BYTES:,} bytes")
        return chunk

    async def aclose(self) -> None:
        if close := getattr(self._chunks, "aclose", None):
            await close()
        await self._close()
