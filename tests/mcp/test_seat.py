"""The seat and its clients, in virtual time."""

from contextlib import asynccontextmanager

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.participants.mcp import McpSeat
from tests.support.rooms import Scene

HELLO = {"kind": "message", "text": "hello"}


@asynccontextmanager
async def seated(directory, **settings):
    seat = McpSeat()
    async with Scene().open(directory, participant=seat, **settings) as scene:
        scene.runtime.subscribe(seat.turn_ended)
        with seat.client() as client:
            yield scene, seat, client


async def test_a_wake_waits_for_a_client_and_is_used_once(autojump_clock, tmp_path):
    async with seated(tmp_path) as (scene, _, client):
        assert (await client.wait_for_turn(5))["request_id"] is None
        await scene.say("m1")
        await trio.sleep(200)
        request_id = (await client.wait_for_turn(0))["request_id"]
        for bad in ({"kind": "shout"}, HELLO | {"text": " "}, HELLO | {"origin_event_id": "m9"}):
            with pytest.raises(nunchi.TurnError, match=r"malformed.*still open"):
                await client.act(request_id, bad)
        assert (await client.wait_for_turn(30))["still_open"]
        assert (await client.wait_for_turn(30))["open_request_ids"] == [request_id]
        assert (await client.act(request_id, HELLO))["outcome"] == "sent"
        with pytest.raises(nunchi.TurnError, match="already used"):
            await client.act(request_id, HELLO)
    assert len(scene.sent) == 1


async def test_only_the_agents_own_words_are_posted(autojump_clock, tmp_path):
    async with seated(tmp_path) as (scene, _, client):
        await scene.say("m1")
        request_id = (await client.wait_for_turn(5))["request_id"]
        for text in ("<tool_call>x</tool_call>", "Done.\nzoe: thanks!", "I am on it now. " * 4000):
            with pytest.raises(nunchi.TurnError, match="still open"):
                await client.act(request_id, HELLO | {"text": text})
        await client.act(request_id, HELLO | {"text": "<mm:think>x</mm:think>Vigil: hello"})
    assert [post.text for post in scene.sent] == ["hello"]


@pytest.mark.parametrize(
    ("delay", "stop", "reason"),
    [(0, True, "cancelled"), (1, True, "cancelled"), (400, False, "expired")],
)
async def test_a_late_act_is_refused_with_the_reason(autojump_clock, tmp_path, delay, stop, reason):
    async with seated(tmp_path) as (scene, _, client):
        await scene.say("m1")
        turn = await client.wait_for_turn(5)
        if stop:
            scene.room.cancel()
        if delay:
            await trio.sleep(delay)
        with pytest.raises(nunchi.TurnError, match=reason):
            await client.act(turn["request_id"], HELLO)
    assert scene.sent == []


async def test_a_turn_belongs_to_its_client_and_ends_with_it(autojump_clock, tmp_path):
    async with seated(tmp_path) as (scene, seat, other):
        await scene.say("m1")
        with seat.client() as client:
            turn = await client.wait_for_turn(5)
            assert (await other.wait_for_turn(5))["request_id"] is None
            with pytest.raises(nunchi.TurnError, match="another client"):
                await other.act(turn["request_id"], HELLO)
        await scene.room.wait_idle()
        assert trio.current_time() < 10
    assert (scene.outcomes, scene.sent) == (["error"], [])
    assert "went away" in scene.records[0].detail


async def test_a_second_look_comes_back_from_act(autojump_clock, tmp_path):
    async with seated(tmp_path, manners=nunchi.Manners()) as (scene, _, client):
        await scene.say("m1")
        request_id = (await client.wait_for_turn(5))["request_id"]
        await scene.say("m2", "never mind")
        again = await client.act(request_id, HELLO)
        assert (again["outcome"], again["new_event_ids"]) == ("look-again", ["m2"])
        assert (await client.act(request_id, {"kind": "silence"}))["outcome"] == "silent"
    assert scene.sent == []


async def test_a_refused_act_does_not_claim_an_announced_turn(autojump_clock, tmp_path):
    async with seated(tmp_path) as (scene, seat, client):
        await scene.say("m1")
        with seat.client() as other:
            request_id = (await other.next_announcement(set()))["request_id"]
            with pytest.raises(nunchi.TurnError, match="malformed"):
                await other.act(request_id, {"kind": "shout"})
            assert (await client.wait_for_turn(1))["request_id"] == request_id
