"""Many rooms answer at once. Waiting behind other posts is no stall, and loses no post."""

import os
from contextlib import suppress

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.contract import Place
from nunchi_actors.ports import PART_SECONDS, Effect
from nunchi_actors.testing.discord import Fault, Hold, open_discord
from nunchi_actors.transports.common import sending
from nunchi_actors.transports.common.sending import MAX_BACKLOG, Backlog
from nunchi_actors.transports.lines import Seat
from nunchi_actors.transports.stdio import LineWriter
from nunchi_actors.transports.websocket import Address, WebSocketTransport
from nunchi_actors.transports.websocket.peers import Peer
from tests.discord.harness import seated
from tests.support.command import Cli, encode, json_lines
from tests.support.model_server import ModelServer
from tests.web.clients import connect

ROOMS = 3000
LINES = [{"room": f"r{number}", "author": "zoe", "text": "hi"} for number in range(ROOMS)]
AGENT = """
[[agents]]
id = "vigil"
transport = {{ {transport} }}
attention = {{ kind = "off" }}
participant = {{ kind = "openai", model = "m", base_url = "{url}" }}
manners = false
"""


@pytest.fixture
def model():
    with ModelServer({"kind": "message", "text": "hello"}) as server:
        yield server


def assert_each_room_was_answered(cli, posts, outcomes=("sent",)):
    assert sorted(post["room"] for post in posts) == sorted(line["room"] for line in LINES)
    assert [turn["outcome"] in outcomes for turn in cli.turns("--last", ROOMS)] == [True] * ROOMS


@pytest.mark.slow
def test_the_command_writes_every_post_to_a_file(tmp_path, model):
    cli, said, posted = Cli(tmp_path), tmp_path / "in", tmp_path / "out"
    cli.configure(AGENT.format(transport='kind = "stdio"', url=model.openai_url))
    said.write_bytes(encode(LINES))
    with said.open() as source, posted.open("w") as sink:
        cli.run("run", stdin=source, stdout=sink)
    assert_each_room_was_answered(cli, json_lines(posted.read_text()))


@pytest.mark.slow
@pytest.mark.parametrize("confirm_reads", ["false", "true"])
def test_the_command_gives_a_websocket_client_every_post(tmp_path, model, confirm_reads):
    async def talk(url):
        async with connect(url, "token") as client, trio.open_nursery() as nursery:
            nursery.start_soon(client.send, *LINES)
            posts = [await client.next() for _ in LINES]
            await client.connection.ping()  # By its answer, our last pong has been read.
        return posts

    cli = Cli(tmp_path, NUNCHI_WEBSOCKET_TOKEN="token")
    transport = f'kind = "websocket", port = 0, confirm_reads = {confirm_reads}'
    cli.configure(AGENT.format(transport=transport, url=model.openai_url))
    with cli.start("run") as process:
        process.wait_for_log("listening on ws://")
        posts = trio.run(talk, process.stderr.split("listening on ")[1].split()[0])
        process.stop()
    # A pong comes behind all that the client has sent, and so can miss an early post's deadline.
    outcomes = ("sent", "unknown") if confirm_reads == "true" else ("sent",)
    assert_each_room_was_answered(cli, posts, outcomes)


async def burst(count, ready, send):
    """Each room waits to be ready, takes a moment to commit, and sends. Returns the statuses."""
    statuses = []

    async def post(number):
        await ready()
        await trio.sleep(0.1)
        with trio.fail_after(PART_SECONDS + 1):
            statuses.append((await send(number, trio.current_time() + PART_SECONDS)).status)

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(post, number)
    return statuses


async def test_a_slow_but_steady_reader_of_a_pipe_gets_every_line(autojump_clock, nursery):
    source, sink = os.pipe()
    os.set_blocking(source, False)
    writer = LineWriter(sink)

    async def read_slowly():
        while True:
            await trio.sleep(1)
            with suppress(BlockingIOError):
                os.read(source, 4096)

    nursery.start_soon(read_slowly)
    statuses = await burst(500, writer.ready, lambda _, end: writer.write("x" * 1000, end))
    nursery.cancel_scope.cancel()
    os.close(source)
    os.close(sink)
    assert statuses == ["sent"] * 500


async def test_a_reader_that_stops_costs_only_the_posts_already_committed(autojump_clock):
    source, sink = os.pipe()
    writer, written = LineWriter(sink), []

    async def send(_, deadline):
        written.append(await writer.write("x" * 4000, deadline))
        return written[-1]

    with trio.move_on_after(3600) as waiting:
        await burst(500, writer.ready, send)
    os.close(source)
    os.close(sink)
    assert waiting.cancelled_caught
    assert 0 < sum(each.status != "sent" for each in written) <= MAX_BACKLOG


class SlowConnection:
    """A client that takes a while over each frame, and whose pong comes after its own frames."""

    closed = None

    def __init__(self, frames=0):
        self.frames, self.all_read = frames, trio.Event()

    async def get_message(self):
        if not self.frames:
            self.all_read.set()
            await trio.sleep_forever()
        self.frames -= 1
        return "{}"

    async def send_message(self, text):
        await trio.sleep(0.2)

    async def ping(self):
        await self.all_read.wait()

    async def pong(self):
        pass

    async def aclose(self, *_):
        pass


async def test_a_slow_but_steady_websocket_client_is_kept(autojump_clock, nursery):
    class Shared:
        async def posted(self, effect):
            return nunchi.Delivery(status="sent")

    def send(number, deadline):
        room = Place(platform="websocket", id=str(number), continuity_scope_id="scope")
        post = {"id": str(number), "agent_id": "vigil", "action": nunchi.Say("hi")}
        return transport.send(Effect(room=room, deadline=deadline, **post))

    seats = [Seat(nunchi.Agent(id="vigil", participant=trio.sleep))]
    transport = WebSocketTransport(seats, token="token", address=Address())
    transport._hub, peer = Shared(), Peer("client", SlowConnection())
    transport._peers.add(peer)
    nursery.start_soon(peer.run, None)
    assert await burst(500, transport.ready, send) == ["sent"] * 500


async def test_a_pong_behind_frames_that_we_are_slow_to_take_is_not_late(autojump_clock, nursery):
    async def take_slowly(frame):
        await trio.sleep(6)

    peer = Peer("client", SlowConnection(frames=10))
    nursery.start_soon(peer.run, take_slowly)
    parcels = [peer.offer("{}", confirm=True) for _ in range(3)]
    await trio.sleep(1)
    assert all(parcel.was_begun for parcel in parcels)
    await parcels[-1].settled.wait()
    assert all(parcel.was_taken for parcel in parcels)


async def test_a_post_behind_others_to_discord_waits_where_a_stop_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(sending, "MAX_BACKLOG", 1)
    async with open_discord() as discord:
        other, hold = discord.add_channel("other"), Hold()
        async with seated(discord, tmp_path, "a", "b", rooms=[discord.channel.id, other.id]) as s:
            discord.inject(Fault(hold=hold))
            discord.say("one")
            await discord.wait_for(lambda: hold.reached)
            discord.say("two", channel=other)
            await discord.wait_for(lambda: len(s.script.turns) == 2)
            await trio.sleep(0.2)
            s.runtime.cancel()
            hold.release()
            assert sorted(await s.outcomes(2)) == ["cancelled", "sent"]
    assert len(discord.requests("post")) == 1


async def test_places_that_cancelled_turns_reserved_come_back(autojump_clock):
    backlog = Backlog()
    with trio.fail_after(10 * sending.RESERVATION_SECONDS):
        for _ in range(5 * MAX_BACKLOG):
            await backlog.reserve()
