"""The proxy alone, on loopback, between the test's own clients and servers."""

from functools import partial

import pytest
import trio
import trio.testing

from nunchi_actors.errors import BackendError
from nunchi_actors.processes.sandbox import Address, open_ledger
from nunchi_actors.processes.sandbox.proxy import MAX_CONNECTIONS, Dialler, Proxy
from tests.agents.bench import turn_for

MALFORMED = [("deny", "a malformed request")]


async def listen():
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    return listener, Address("127.0.0.1", listener.socket.getsockname()[1])


async def everything(stream):
    return b"".join([chunk async for chunk in stream])


async def echo(stream):
    await stream.send_all(await everything(stream))


class Rig:
    """A proxy that allows one server, which answers with all that it was sent."""

    async def start(self, nursery, handler=echo):
        listener, self.server = await listen()
        await nursery.start(trio.serve_listeners, handler, [listener])
        self.allowed, self.records, self.dialled = {self.server}, [], []
        listener, self.address = await listen()
        proxy = Proxy(self.allowed, lambda *record: self.records.append(record), self)
        nursery.start_soon(self._serve, proxy, listener)
        return self

    async def _serve(self, proxy, listener):
        async with listener:
            await proxy.serve(listener)

    async def dial(self, address):
        self.dialled.append(address)
        assert address.host == "127.0.0.1"
        return await Dialler().dial(address)

    async def connect(self):
        return await trio.open_tcp_stream(self.address.host, self.address.port)

    async def ask(self, *pieces):
        async with await self.connect() as stream:
            for piece in pieces:
                await stream.send_all(piece)
                await trio.testing.wait_all_tasks_blocked()
            await stream.send_eof()
            return await everything(stream)


@pytest.fixture
async def rig(nursery):
    return await Rig().start(nursery)


async def test_a_tunnel_carries_every_byte_however_the_request_is_cut(rig):
    head, payload = f"CONNECT {rig.server} HTTP/1.1\r\n\r\n".encode(), bytes(range(256)) * 4000
    for pieces in ([head + payload], [*(bytes([byte]) for byte in head), payload]):
        assert await rig.ask(*pieces) == b"HTTP/1.1 200 Connection established\r\n\r\n" + payload
    assert rig.records == [("allow", str(rig.server))] * 2


async def test_plain_http_goes_to_its_target_and_only_host_and_port_are_recorded(rig):
    request = (
        f"POST http://zoe:secret@{rig.server}/path?key=secret HTTP/1.1\r\nHost: other.invalid\r\n"
        "Proxy-Authorization: x\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n"
        "2\r\nhi\r\n0\r\n\r\n"
    )
    assert (await rig.ask(request.encode())).decode() == (
        f"POST /path?key=secret HTTP/1.1\r\nHost: {rig.server}\r\nTransfer-Encoding: chunked\r\n"
        "Connection: close\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    )
    assert rig.records == [("allow", str(rig.server))]


@pytest.mark.parametrize(
    ("line", "recorded"),
    [
        ("CONNECT api.invalid:444", "api.invalid:444"),
        ("CONNECT evil-api.invalid:443", "evil-api.invalid:443"),
        ("CONNECT sub.API.invalid:443", "sub.api.invalid:443"),
        ("CONNECT api.invalid.evil.invalid:443", "api.invalid.evil.invalid:443"),
        ("CONNECT api.invalid:443@evil.invalid:443", "evil.invalid:443"),
        ("GET http://api.invalid:443@evil.invalid/?secret", "evil.invalid:80"),
        ("GET http://evil.invalid?@api.invalid:443", "evil.invalid:80"),
        ("GET http://api.invalid/", "api.invalid:80"),
    ],
)
async def test_names_are_matched_whole_and_a_denied_one_is_never_dialled(rig, line, recorded):
    rig.allowed.add(Address.parse("api.invalid:443"))
    answer = await rig.ask(f"{line} HTTP/1.1\r\nHost: api.invalid:443\r\n\r\n".encode())
    assert answer.startswith(b"HTTP/1.1 403 ")
    assert (rig.records, rig.dialled) == ([("deny", recorded)], [])


@pytest.mark.parametrize(
    "request_",
    [
        *(b"CONNECT SERVER%c HTTP/1.1\r\n\r\n" % byte for byte in b"\x00\t\r\x1b\x7f\xc3"),
        "GET http://SERVER/é HTTP/1.0\r\n\r\n".encode(),
        b"CONNECT a.invalid:1/?secret@SERVER HTTP/1.1\r\n\r\n",
        b"CONNECT a.invalid HTTP/1.1\r\n\r\n",
        b"CONNECT a.invalid:65536 HTTP/1.1\r\n\r\n",
        b"GET http://zoe:sec/ret@SERVER/ HTTP/1.0\r\n\r\n",
        b"GET http://[SERVER/ HTTP/1.0\r\n\r\n",
        b"GET https://SERVER/ HTTP/1.0\r\n\r\n",
        b"GET /secret HTTP/1.1\r\nHost: SERVER\r\n\r\n",
        b"CONNECT SERVER HTTP/1.1\r\nX: " + b"x" * 200_000,
        b"CONNECT SERVER",
        b"\x16\x03\x01\x02\x00",
    ],
    ids=lambda request: ascii(request[:30]),
)
async def test_a_malformed_request_is_refused_and_none_of_it_is_recorded(rig, request_):
    answer = await rig.ask(request_.replace(b"SERVER", str(rig.server).encode()))
    assert answer.startswith(b"HTTP/1.1 400 ")
    assert (rig.records, rig.dialled) == (MALFORMED, [])


async def test_an_allowed_server_that_is_down_is_a_failure(rig):
    with trio.socket.socket() as unheard:
        await unheard.bind(("127.0.0.1", 0))
        address = Address(*unheard.getsockname())
        rig.allowed.add(address)
        answer = await rig.ask(f"CONNECT {address} HTTP/1.1\r\n\r\n".encode())
    assert answer.startswith(b"HTTP/1.1 502 ")
    assert rig.records == [("fail", f"{address} (Connection refused)")]


async def test_connections_beyond_the_limit_wait_for_a_free_one(rig):
    idle = [await rig.connect() for _ in range(MAX_CONNECTIONS)]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(rig.ask, f"CONNECT {rig.server} HTTP/1.1\r\n\r\n".encode())
        await trio.testing.wait_all_tasks_blocked(0.1)
        assert rig.records == []
        for stream in idle:
            await stream.aclose()
    assert rig.records == [("allow", str(rig.server))]


async def outer_proxy(heard, status, stream):
    heard.append(await stream.receive_some())
    await stream.send_all(b"HTTP/1.1 %d secret words\r\nContent-Length: 0\r\n\r\n" % status)
    await everything(stream)


async def test_the_operators_own_proxy_is_used_but_not_for_loopback(nursery):
    heard = []
    outer = await Rig().start(nursery, partial(outer_proxy, heard, 200))
    near = await Rig().start(nursery)
    dialler = Dialler.of({"HTTPS_PROXY": f"http://zoe:p%40ss@{outer.server}"})
    for address in (Address("api.invalid", 443), near.server):
        stream, _ = await dialler.dial(address)
        await stream.aclose()
    assert heard == [
        b"CONNECT api.invalid:443 HTTP/1.1\r\nHost: api.invalid:443\r\n"
        b"Proxy-Authorization: Basic em9lOnBAc3M=\r\n\r\n"
    ]
    refusing = await Rig().start(nursery, partial(outer_proxy, heard, 407))
    with pytest.raises(Exception, match=r"^the outer proxy answered 407$"):
        await Dialler.of({"https_proxy": str(refusing.server)}).dial(Address("api.invalid", 443))


@pytest.mark.parametrize(
    ("host", "is_direct"), [("a.corp", True), ("corp", True), ("notcorp", False), ("b", False)]
)
def test_no_proxy_is_matched_by_whole_labels(host, is_direct):
    dialler = Dialler.of({"https_proxy": "proxy.invalid:1", "NO_PROXY": "b:80, .corp,"})
    assert dialler._is_direct(Address(host, 443)) is is_direct


def test_no_flood_crowds_out_a_denial_in_either_look():
    turn = turn_for()
    for look in range(2):
        with open_ledger(turn) as ledger:
            for number in range(1000):
                for verdict in ("allow", "fail"):
                    ledger.record(verdict, f"host{number}:443")
                ledger.record("deny", "again:443")
            ledger.record("deny", f"telling{look}:443")
            for number in range(1000):
                ledger.record("deny", f"host{number}:443")
    notes = turn.services.notes
    assert len(notes) < 256
    assert {("egress-deny", "telling0:443"), ("egress-deny", "telling1:443")} <= set(notes)
    assert ("egress-deny", "983 more of again:443") in notes
    counted = [int(d.split()[0]) if " more" in d else 1 for _, d in notes]
    assert sum(counted) == 2 * 4001


def test_a_failed_turn_names_what_was_denied():
    with pytest.raises(BackendError) as caught, open_ledger(turn_for()) as ledger:
        ledger.record("deny", "api.invalid:443")
        raise BackendError("unauthorized", "403", retry_after_seconds=0)
    assert str(caught.value) == "unauthorized: 403; the network denied api.invalid:443"
    assert caught.value.retry_after_seconds == 0
