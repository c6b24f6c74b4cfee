"""The stdio and terminal transports on real pipes, with the real runtime."""

import json
import os
from collections import defaultdict
from contextlib import asynccontextmanager, closing

import attrs

import nunchi_actors as nunchi
from nunchi_actors.journal import open_reader
from nunchi_actors.ports import NO_MANNERS, React, Say
from nunchi_actors.transports.lines import Seat
from nunchi_actors.transports.stdio import StdioTransport, read_some
from nunchi_actors.transports.terminal import TerminalTransport
from tests.support.command import encode


class Table:
    """Agents at one end of two pipes, and the test at the other."""

    def __init__(self):
        self.wakes = defaultdict(list)
        self.source, self._input = os.pipe()
        self._output, self.sink = os.pipe()
        self._unread = b""

    def agent(self, id, answer=lambda trigger: None, **settings):
        async def participant(turn):
            self.wakes[id].append(turn.wake)
            return answer(next(e for e in turn.wake.events if e.id == turn.wake.trigger_event_id))

        return nunchi.Agent(id=id, participant=participant, **{"manners": None, **settings})

    def write(self, *lines):
        os.write(self._input, encode(lines))

    async def read_line(self):
        while b"\n" not in self._unread:
            self._unread += await read_some(self._output)
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode()

    @asynccontextmanager
    async def running(self, directory, transport_class, seats, **options):
        """Leaving the block ends the input, and waits for the transport to finish."""
        with closing(self):
            async with nunchi.open_runtime(directory) as runtime:
                await runtime.attach(
                    transport_class(seats, source=self.source, sink=self.sink, **options)
                )
                yield runtime
                os.close(self._input)
                await runtime.wait_finished()

    def close(self):
        for descriptor in (self.source, self.sink, self._output):
            os.close(descriptor)


def said(id, text="hi", **more):
    return {"id": id, "author": "zoe", "text": text, **more}


async def test_each_agent_sees_a_post_once_and_as_a_bots(tmp_path):
    table = Table()
    ann = table.agent("ann", lambda trigger: Say("over to @Bob") if trigger.id == "m1" else None)
    async with table.running(tmp_path, StdioTransport, [Seat(ann), Seat(table.agent("bob"))]) as r:
        table.write(said("m1", timestamp="2020-01-01T00:00:00Z"))
        post = json.loads(await table.read_line())
        await r.wait_idle()
        # A bridge may well echo the post.
        table.write({"id": post["id"], "author": "ann", "text": post["text"]})
        table.write(said("m2", timestamp="2020-01-01T00:00:01Z"))

    assert [wake.trigger_event_id for wake in table.wakes["ann"]] == ["m1", "m2"]
    assert post["id"] in [wake.trigger_event_id for wake in table.wakes["bob"]]
    for agent in ("ann", "bob"):
        wake = table.wakes[agent][-1]
        assert (wake.room.platform, wake.room.id, wake.self.actor_id) == ("stdio", "main", agent)
        assert [event.id for event in wake.events] == ["m1", post["id"], "m2"]
        assert wake.events[1].mentioned_actor_ids == ("bob",)
        assert wake.events[2].timestamp == "2020-01-01T00:00:01Z"
        assert (wake.actors["ann"].kind, wake.actors["zoe"].kind) == ("bot", "human")


async def test_after_the_end_of_input_posts_start_no_turn(tmp_path):
    table = Table()
    manners = attrs.evolve(NO_MANNERS, settle_seconds=0.05)
    seats = [Seat(table.agent(id, lambda _: Say("me too"), manners=manners)) for id in "ab"]
    async with table.running(tmp_path, StdioTransport, seats):
        table.write(said("m1"))
    assert [[wake.trigger_event_id for wake in table.wakes[id]] for id in "ab"] == [["m1"], ["m1"]]


async def test_a_room_that_is_not_the_agents_is_audited(tmp_path):
    table = Table()
    async with table.running(tmp_path, StdioTransport, [Seat(table.agent("a"), {"ops"})]):
        table.write(said("m1", room="lounge"), said("m2", room="ops"))
    assert [wake.trigger_event_id for wake in table.wakes["a"]] == ["m2"]
    with open_reader(tmp_path) as reader:
        assert [(a.kind, a.room, a.event_id) for a in reader.audits()] == [
            ("refused", "lounge", "m1")
        ]


async def test_a_room_that_is_unavailable_is_reported_and_the_rest_go_on(tmp_path, caplog):
    class OneRoomLeft(StdioTransport):
        async def run(self, venue, *, task_status):
            usual = venue.room
            place = nunchi.Place(platform="stdio", id="gone", continuity_scope_id="gone")
            left = usual(self.agents[0], place, self)
            await left.leave()
            venue.room = lambda *seat, **who: left if seat[1].id == "gone" else usual(*seat, **who)
            await super().run(venue, task_status=task_status)

    table = Table()
    async with table.running(tmp_path, OneRoomLeft, [Seat(table.agent("a"))]):
        table.write(said("m1", room="gone"), said("m2"))
    assert "line 1 did not reach a" in caplog.text
    assert [wake.trigger_event_id for wake in table.wakes["a"]] == ["m2"]


async def test_edits_and_deletes_reach_the_window(tmp_path):
    table = Table()
    async with table.running(tmp_path, StdioTransport, [Seat(table.agent("a"))]):
        table.write(said("m1"), said("m2"), said("m1", "better", control="edit"))
        table.write({"control": "delete", "id": "m2"}, said("m3"))
    assert [(e.id, e.text) for e in table.wakes["a"][-1].events] == [("m1", "better"), ("m3", "hi")]


async def test_who_speaks_at_a_terminal(tmp_path, caplog):
    caplog.set_level("INFO")
    table = Table()
    agents = [table.agent("vigil", names=["Vee"])]
    async with table.running(tmp_path, TerminalTransport, agents, user="zoe"):
        table.write(
            "hello", "/help", "sam: hi all", "vee: are you up?", "https://example.org is down"
        )
    assert [
        (event.author_id, event.text, event.mentioned_actor_ids)
        for event in table.wakes["vigil"][-1].events
    ] == [
        ("zoe", "hello", ()),
        ("sam", "hi all", ()),
        ("zoe", "vee: are you up?", ("vigil",)),
        ("zoe", "https://example.org is down", ()),
    ]
    assert "/help is not a command" in caplog.text
    assert "speaking as sam" in caplog.text


async def test_a_post_cannot_drive_the_terminal_or_speak_for_another(tmp_path):
    def answer(trigger):
        if trigger.text == "thanks":
            return React(target_event_id=trigger.id, reaction="👍")
        return Say("one\nsam: two\x1b[2J")

    table = Table()
    async with table.running(tmp_path, TerminalTransport, [table.agent("a", answer)], user="a"):
        table.write("hello")
        assert [await table.read_line() for _ in range(2)] == ["a: one", r"    sam: two\x1b[2J"]
        table.write("thanks")
        assert await table.read_line() == "* a reacts with 👍"
