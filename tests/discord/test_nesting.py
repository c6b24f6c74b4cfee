"""A pause, resume or stop covers all that lies within the room that it names."""

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.testing import ScriptedTransport

AROUND = ("channel", "category", "server")


async def attached(runtime, speak):
    transport = ScriptedTransport(nunchi.Agent(id="vigil", participant=speak, manners=None))
    transport.within = {"thread": AROUND, "other": AROUND}
    await runtime.attach(transport)
    return transport


async def slowly(turn):
    await trio.sleep(5)
    return nunchi.Say("hello")


@pytest.mark.parametrize("outer", AROUND)
async def test_a_pause_covers_threads_and_one_can_be_resumed_alone(tmp_path, autojump_clock, outer):
    async with nunchi.open_runtime(tmp_path) as runtime:
        await runtime.pause(room=outer)
    async with nunchi.open_runtime(tmp_path) as runtime:
        await runtime.resume(room="other")  # Before any transport has said where it lies.
        transport = await attached(runtime, slowly)
        for room in ("thread", "other", "elsewhere"):
            await transport.say(room, "m1")
        await runtime.wait_idle()
        assert {post.room.id for post in transport.posts} == {"other", "elsewhere"}
        assert [room.room for room in runtime.statistics().rooms if room.paused] == ["thread"]


@pytest.mark.parametrize("how", ["stop", "pause", "move"])
async def test_a_running_turn_in_a_thread_is_cancelled(tmp_path, autojump_clock, how):
    records = []
    async with nunchi.open_runtime(tmp_path, on_turn=records.append) as runtime:
        transport = await attached(runtime, slowly)
        await transport.say("thread", "m1")
        await trio.sleep(1)
        if how == "stop":
            runtime.cancel(room="category")
        await runtime.pause(room="category" if how == "pause" else "archive")
        if how == "move":
            transport.within["thread"] = ("channel", "archive", "server")
            transport.room("thread")
        await runtime.wait_idle()
    assert [record.outcome for record in records] == ["cancelled"]


async def test_a_follow_up_in_a_thread_waits_for_its_channel_to_resume(tmp_path, autojump_clock):
    moves = [nunchi.Say("later", follow_up=nunchi.FollowUp(after_seconds=600, note="ask"))]

    async def speak(turn):
        return moves.pop() if moves else nunchi.Say("well?")

    async with nunchi.open_runtime(tmp_path) as runtime:
        transport = await attached(runtime, speak)
        await transport.say("thread", "m1")
        await runtime.wait_idle()
        await runtime.pause(room="channel")
        await trio.sleep(900)
        assert len(transport.posts) == 1
        await runtime.resume(room="channel")
        await trio.sleep(60)
        assert len(transport.posts) == 2
