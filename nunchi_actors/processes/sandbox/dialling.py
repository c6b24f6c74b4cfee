"""Reaching an allowed host: directly, or through the proxy that the operator's network needs."""

import base64
import os
from collections.abc import Mapping
from typing import Self
from urllib.parse import unquote, urlsplit

import h11
import trio
from attrs import field, frozen

from nunchi_actors.errors import ConfigError

from .addresses import Address

_OUTER_VARIABLES = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")


class Unreachable(Exception):
    """Its text is ours or the system's, never a peer's."""


@frozen
class Dialler:
    outer: Address | None = None
    authorization: bytes | None = field(default=None, repr=False)
    bypassed: tuple[str, ...] = ()

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Self:
        if not (name := next(filter(environ.get, _OUTER_VARIABLES), None)):
            return cls()
        url = environ[name] if "://" in environ[name] else f"http://{environ[name]}"
        try:
            parts, outer = urlsplit(url), Address.of_url(url)
        except ValueError:
            parts = None
        if parts is None or parts.scheme != "http":
            raise ConfigError(f'network = "llm_only" can go through {name} only if it is http://')
        user = unquote(parts.netloc.rpartition("@")[0]).encode()
        bypassed = (environ.get("no_proxy") or environ.get("NO_PROXY", "")).lower().split(",")
        return cls(
            outer,
            b"Basic " + base64.b64encode(user) if user else None,
            tuple(entry.strip().removeprefix("*.").lstrip(".") for entry in bypassed),
        )

    async def dial(self, address: Address) -> tuple[trio.SocketStream, bytes]:
        """The stream, and what the server has already said on it."""
        if self.outer is None or self._is_direct(address):
            return await _connect(address), b""
        stream = await _connect(self.outer)
        try:
            return stream, await self._tunnel(stream, address)
        except BaseException:
            stream.socket.close()
            raise

    def _is_direct(self, address: Address) -> bool:
        return address.is_loopback or any(
            entry in ("*", address.host, str(address)) or address.host.endswith(f".{entry}")
            for entry in filter(None, self.bypassed)
        )

    async def _tunnel(self, stream: trio.SocketStream, address: Address) -> bytes:
        """Plain HTTP is tunnelled too, or the program could talk to the outer proxy itself."""
        headers = [(b"Host", str(address).encode())]
        if self.authorization:
            headers.append((b"Proxy-Authorization", self.authorization))
        connection = h11.Connection(h11.CLIENT)
        request = h11.Request(method="CONNECT", target=str(address), headers=headers)
        try:
            await stream.send_all(connection.send(request))
            while (response := connection.next_event()) is h11.NEED_DATA:
                connection.receive_data(await stream.receive_some())
        except (h11.ProtocolError, trio.BrokenResourceError):
            response = h11.ConnectionClosed()
        if not isinstance(response, h11.Response):
            raise Unreachable("the outer proxy gave no answer")
        if not 200 <= response.status_code < 300:
            raise Unreachable(f"the outer proxy answered {response.status_code}")
        return connection.trailing_data[0]


async def _connect(address: Address) -> trio.SocketStream:
    try:
        return await trio.open_tcp_stream(address.host, address.port)
    except (OSError, UnicodeError) as error:
        cause: BaseException = error.__cause__ or error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        number = getattr(cause, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "the name was not found"
        raise Unreachable(reason) from None
