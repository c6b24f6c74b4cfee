"""What the transport and the console share: Host, Origin, tokens, and bad HTTP."""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest
import trio

from nunchi_actors.errors import TransportError
from nunchi_actors.transports.websocket import server as module
from nunchi_actors.transports.websocket.access import Address, HttpRequest, Refused, role_of
from nunchi_actors.transports.websocket.exchange import Response
from nunchi_actors.transports.websocket.server import Server
from tests.web.clients import UPGRADE, exchange, get, request_bytes

LOCAL = Address(allowed_origins=["https://Chat.example.org:443/"], allowed_hosts=["bot.internal"])
PUBLIC = Address("0.0.0.0")


@pytest.mark.parametrize(
    ("address", "host", "origin", "is_admitted"),
    [
        (LOCAL, "127.0.0.1:1", None, True),
        (LOCAL, "LOCALHOST:9000", "http://localhost:9000", True),
        (LOCAL, "[::1]:1", "http://[::1]:1", True),
        (LOCAL, "bot.internal", None, True),
        (LOCAL, "chat.example.org", "https://chat.example.org", True),
        (LOCAL, "127.0.0.1:1", "https://chat.example.org", True),
        (LOCAL, "127.0.0.1:1", "http://chat.example.org", False),
        (LOCAL, "127.0.0.1:1", "http://127.0.0.1:2", False),
        (LOCAL, "127.0.0.1:1", "null", False),
        (LOCAL, "127.0.0.1:1", "", False),
        (LOCAL, "other.example", "http://other.example", False),
        (LOCAL, "localhost.other.example", None, False),
        (LOCAL, "other.example@localhost", None, False),
        (LOCAL, "192.0.2.1", None, False),
        (LOCAL, "", None, False),
        (PUBLIC, "192.0.2.1:1", "http://192.0.2.1:1", True),
        (PUBLIC, "other.example", None, False),
    ],
)
def test_host_and_origin(address, host, origin, is_admitted):
    request = HttpRequest(
        "GET", "/", {"host": host} | ({} if origin is None else {"origin": origin})
    )
    if is_admitted:
        assert address.admit(request) is None
    else:
        with pytest.raises(Refused, match="not allowed"):
            address.admit(request)


@pytest.mark.parametrize(
    ("target", "headers"),
    [
        ("/", {}),
        ("/", {"authorization": "Bearer "}),
        ("/", {"authorization": "Bearer secre"}),
        ("/", {"authorization": "Bearer s\xe9cret"}),
        ("/", {"authorization": "Basic secret"}),
        ("/", {"sec-websocket-protocol": "bearer.\xe9, bearer.a"}),
        ("/?token=secret", {}),  # Only a WebSocket, which can set no header, may do this.
    ],
)
def test_nothing_but_the_token_opens_it(target, headers):
    with pytest.raises(Refused) as refusal:
        role_of(HttpRequest("GET", target, headers), {"unset": None, "chat": "secret"})
    assert refusal.value.status == 401


async def handle(exchange):
    if exchange.request.path == "/crash":
        raise RuntimeError("a bug")
    if exchange.request.wants_websocket:
        async with exchange.websocket(100):
            return None
    return Response(200, b"fine")


@asynccontextmanager
async def serving():
    server = Server("the server", Address(), "move it")
    async with server.listening() as listeners, trio.open_nursery() as nursery:
        nursery.start_soon(server.serve, listeners, handle)
        yield server.address.port, f"http://{server.address.authority}"
        nursery.cancel_scope.cancel()


async def test_bad_requests_get_an_answer_and_harm_nobody(caplog):
    async with serving() as (port, url):
        for data, status in (
            (b"\x16\x03\x01 not http\r\n\r\n", 400),
            (b"GET / HTTP/1.1\r\n\r\n", 400),
            (request_bytes(port, "/", {"Cookie": "x" * 100_000}), 431),
            (request_bytes(port, "/", {"Content-Length": 2}, "POST") + b"{}", 405),
            (request_bytes(port, "/", UPGRADE | {"Sec-WebSocket-Version": 8}), 426),
            (request_bytes(port, "/", {"Upgrade": "websocket"}), 400),
            (request_bytes(port, "/?token=hush", UPGRADE | {"Origin": "http://a.example"}), 403),
            (request_bytes(port, "/", {"Host": "a.example"}), 403),
        ):
            assert (await exchange(port, data)).status == status, data[:80]
        assert (await get(url)).body == "fine"
        assert (await get(url, method="HEAD")).body == ""
    assert "a connection failed" not in caplog.text
    assert "hush" not in caplog.text


@pytest.mark.parametrize("header", [{"Host": "a.example"}, {"Origin": "https://a.example"}])
async def test_a_refused_name_is_logged_with_the_setting_that_allows_it(caplog, header):
    server = Server("the server", Address(), "move it", allow_with="--trust")
    async with server.listening() as listeners, trio.open_nursery() as nursery:
        nursery.start_soon(server.serve, listeners, handle)
        await get(f"http://{server.address.authority}", "/", header)
        nursery.cancel_scope.cancel()
    assert "a.example" in caplog.text
    assert "allow it with --trust" in caplog.text


async def test_a_bug_ends_one_connection(caplog):
    async with serving() as (port, url):
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            await stream.send_all(request_bytes(port, "/crash"))
            assert await stream.receive_some() == b""
        assert (await get(url)).status == 200
    assert "a bug" in caplog.text


async def test_silent_connections_make_way(monkeypatch):
    monkeypatch.setattr(module, "MAX_STRANGERS", 2)
    monkeypatch.setattr(module, "TALK_SECONDS", 3000)
    async with serving() as (port, url), AsyncExitStack() as stack:
        silent = []
        for _ in range(2):
            stream = await trio.open_tcp_stream("127.0.0.1", port)
            silent.append(await stack.enter_async_context(stream))
            await trio.testing.wait_all_tasks_blocked(0.01)
        assert (await get(url)).status == 200
        assert await silent[0].receive_some() == b""


async def test_a_port_in_use_is_named_with_the_fix():
    async with serving() as (port, _):
        with pytest.raises(TransportError, match=f"port {port}: the port is in use; move it"):
            async with Server("another", Address(port=port), "move it").listening():
                pass
