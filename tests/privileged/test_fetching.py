"""The bounded fetch, against a loopback media host whose lengths are absent or untrue."""

import gzip
import logging
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import trio
from attrs import evolve

from nunchi_actors.capabilities.budget import AttachmentLimits, BudgetStatistics, FetchError
from nunchi_actors.capabilities.fetching import Fetcher
from tests.privileged.media import SIGNATURE, MediaServer, response, until

LIMIT = 2000
BODY, LARGEST, TOO_LARGE = b"x" * 1200, b"x" * LIMIT, b"x" * (LIMIT + 1)
WHOLE = BudgetStatistics(files=0, reserved_bytes=0)


@pytest.fixture
def fetcher():
    fetcher = Fetcher(AttachmentLimits(max_file_bytes=LIMIT, max_total_bytes=3000, max_files=3))
    yield fetcher
    assert fetcher.statistics() == WHOLE


async def refusal(fetcher, attachment, hosts, **options):
    """Why it is refused. The budget is as it was at once, with no help from the caller."""
    before = fetcher.statistics()
    with pytest.raises(FetchError) as caught:
        await fetcher.fetch(attachment, hosts, ExitStack(), **options)
    assert fetcher.statistics() == before
    assert SIGNATURE not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("body", [b"", BODY, LARGEST], ids=len)
@pytest.mark.parametrize("framing", [{}, {"length": None}, {"length": None, "chunked": True}])
async def test_a_body_is_held_for_as_long_as_its_stack(fetcher, media, body, framing):
    attachment = media.attach(response(body, **framing), size_bytes=len(body))
    with ExitStack() as held:
        assert await fetcher.fetch(attachment, media.hosts, held) == body
        assert fetcher.statistics() == BudgetStatistics(1, len(body))


REFUSED = {
    "announced as too large": (response(length=LIMIT + 1), "the limit is 2,000"),
    "no length, too large": (response(TOO_LARGE, length=None), "outgrew the 2,000"),
    "chunked, too large": (response(TOO_LARGE, length=None, chunked=True), "outgrew the 2,000"),
    "chunked past its length": (response(BODY, length=10, chunked=True), "outgrew the 10 "),
    "chunked short of its length": (response(BODY, length=1300, chunked=True), "said 1,300"),
    "cut short by its length": (response(BODY, length=10), "the message said 1,200"),
    "ends before its length": (response(BODY, length=1300), "broke off"),
    "no length, ends early": (response(BODY[:7], length=None), "the message said 1,200"),
    "negative length": (response(BODY, length=-1), "broke off"),
    "compressed": (response(gzip.compress(b"0" * 10**6), content_encoding="gzip"), "compressed"),
    "partial": (response(BODY, status=206), "answered 206"),
    "gone": (response(BODY, status=404), "expired"),
    "not HTTP": (b"hello\r\n\r\n", "broke off"),
    "nothing": (b"", "broke off"),
}


@pytest.mark.parametrize("case", REFUSED)
async def test_a_doubtful_body_is_refused(fetcher, media, case):
    answer, cause = REFUSED[case]
    assert cause in await refusal(fetcher, media.attach(answer, size_bytes=1200), media.hosts)


async def test_a_body_that_outgrows_its_reservation_is_not_read_to_its_end(fetcher, media):
    endless = media.attach(response(TOO_LARGE * 100, length=None), stall=True)
    assert "outgrew" in await refusal(fetcher, endless, media.hosts)


async def test_a_message_that_understates_the_size_gains_nothing(fetcher, media):
    attachment = media.attach(
        response(TOO_LARGE, length=None), size_bytes=1, content_type="image/png"
    )
    assert "outgrew" in await refusal(fetcher, attachment, media.hosts)


async def test_a_file_known_to_be_too_large_is_not_requested(fetcher, media):
    attachment = media.attach(response(BODY), size_bytes=LIMIT + 1)
    assert "the limit is" in await refusal(fetcher, attachment, media.hosts)
    assert media.requests == []


@pytest.mark.parametrize(("length", "reserved"), [(1200, 1200), (None, LIMIT)])
async def test_memory_is_reserved_before_the_body_and_freed_by_a_cancel(
    fetcher, media, length, reserved
):
    attachment = media.attach(response(length=length), stall=True)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fetcher.fetch, attachment, media.hosts, ExitStack())
        await until(lambda: fetcher.statistics().reserved_bytes)
        assert fetcher.statistics() == BudgetStatistics(1, reserved)
        nursery.cancel_scope.cancel()


async def test_a_host_that_stalls_is_given_up(fetcher, media):
    attachment = media.attach(response(b"x", length=1200), stall=True)
    assert "did not arrive" in await refusal(fetcher, attachment, media.hosts, seconds=0.1)


async def test_the_total_and_the_count_are_limited(fetcher, media):
    known, unknown = media.attach(response(BODY)), media.attach(response(b"x", length=None))
    tiny = media.attach(response(b"x"))
    with ExitStack() as held:
        await fetcher.fetch(known, media.hosts, held)
        assert "max_total_bytes" in await refusal(fetcher, unknown, media.hosts)
        await fetcher.fetch(known, media.hosts, held)
        assert "max_total_bytes" in await refusal(fetcher, known, media.hosts)
        await fetcher.fetch(tiny, media.hosts, held)
        assert "max_files" in await refusal(fetcher, tiny, media.hosts)


@pytest.mark.parametrize("is_redirect", [False, True])
async def test_only_a_media_host_is_contacted(fetcher, media, tmp_path, is_redirect):
    (tmp_path / "private").write_text("private")
    with MediaServer() as other:
        elsewhere, here = other.attach(response(BODY)).url, media.attach(response(BODY))
        for url in (
            elsewhere,
            elsewhere.removeprefix("http:"),
            elsewhere.replace("//", f"//{media.origin.removeprefix('http://')}@"),
            here.url.replace("//", "//user:password@"),
            here.url.replace("http:", "https:"),
            (tmp_path / "private").as_uri(),
            "http://127.0.0.1:port/",
        ):
            moved = media.attach(response(status=302, location=url))
            cause = await refusal(
                fetcher, moved if is_redirect else evolve(here, url=url), media.hosts
            )
            assert any(words in cause for words in ("media hosts", "user name", "valid URL")), url
        assert other.requests == []
    assert len(media.requests) == 7 * is_redirect


async def test_a_transport_with_no_media_hosts_fetches_nothing(fetcher, media):
    assert "media hosts" in await refusal(fetcher, media.attach(response(BODY)), frozenset())


async def test_redirects_on_the_host_are_few_and_carry_no_credentials(
    fetcher, media, monkeypatch, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login zoe password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hops = [media.attach(response(BODY))]
    for _ in range(4):
        path = hops[-1].url.removeprefix(media.origin)
        hops.append(media.attach(response(status=307, location=path, set_cookie="session=1")))
    with ExitStack() as held:
        assert await fetcher.fetch(hops[3], media.hosts, held) == BODY
    assert "more than 3 times" in await refusal(fetcher, hops[4], media.hosts)
    sent = {name for headers in media.requests for name in headers}
    assert sent == {"host", "accept", "accept-encoding", "user-agent"}
    ours = [r.getMessage() for r in caplog.records if not r.name.startswith("httpcore")]
    assert not any(SIGNATURE in message for message in ours)


async def test_a_host_that_is_down_is_an_ordinary_refusal(fetcher, media):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        attachment = evolve(media.attach(b""), url=f"{origin}/?key={SIGNATURE}")
        assert "cannot be reached" in await refusal(fetcher, attachment, {origin})


def test_the_http_library_loads_only_for_a_download():
    code = "import sys, nunchi_actors.capabilities.settings; sys.exit('httpx2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
