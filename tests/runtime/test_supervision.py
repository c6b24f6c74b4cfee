"""Crashes stay in their room, and services outlive the rooms that need them."""

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.actors import attention


@pytest.fixture
def buggy_attention(monkeypatch):
    """A bug of our own, which strikes on any moment that contains `boom`."""
    real = attention.Attention._decide

    async def decide(self, call):
        if call.view.packet.events[-1].text == "boom":
            raise ZeroDivisionError("a bug")
        return await real(self, call)

    monkeypatch.setattr(attention.Attention, "_decide", decide)


async def test_a_crashed_actor_restarts(autojump_clock, scene, tmp_path, buggy_attention):
    async with scene.open(tmp_path):
        await scene.turn("m1", "boom")
        await trio.sleep(1)
        await scene.turn("m2")
        assert scene.runtime.statistics().rooms[0].restarts == 1
    assert scene.outcomes == ["error", "sent"]
    assert "ZeroDivisionError" in scene.records[0].detail


async def test_a_room_that_keeps_failing_is_quarantined_alone(
    autojump_clock, scene, tmp_path, buggy_attention
):
    async with scene.open(tmp_path):
        neighbour = await scene.runtime.join(scene.agent, room="dev", send=scene.send)
        for n in range(6):
            await scene.turn(f"m{n}", "boom")
            await trio.sleep(2)
        with pytest.raises(nunchi.RoomUnavailable, match=r"quarantined.*ZeroDivisionError"):
            await scene.say("more")
        assert [room for _, room, _ in scene.runtime.statistics().quarantined] == ["ops"]
        await neighbour.observe(nunchi.Message(id="n1", author_id="zoe", text="hi"))
        await trio.sleep(301)
        await scene.turn("later")
    assert [(r.room, r.outcome) for r in scene.records[6:]] == [("dev", "sent"), ("ops", "sent")]


class Flaky:
    name = "flaky"

    def __init__(self, agent, *faults):
        self.agents, self.faults, self.starts = [agent], list(faults), 0

    async def run(self, venue, *, task_status):
        self.starts += 1
        task_status.started()
        await trio.sleep(1)
        if self.faults:
            raise self.faults.pop(0)
        venue.finished()


async def test_a_crashed_transport_restarts(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        await scene.runtime.attach(transport := Flaky(scene.agent, OSError(), OSError()))
        await scene.runtime.wait_finished()
    assert transport.starts == 3


async def test_a_fatal_transport_error_ends_the_runtime_after_committed_sends(
    autojump_clock, scene, tmp_path
):
    async def slow(action):
        await trio.sleep(10)
        return nunchi.Delivery(status="sent")

    with pytest.raises(nunchi.TransportError, match="wrong token"):
        async with scene.open(tmp_path, send=slow):
            await scene.runtime.attach(Flaky(scene.agent, nunchi.TransportError("wrong token")))
            await scene.say("m1")
            await trio.sleep_forever()
    assert scene.outcomes == ["sent"]


async def test_a_room_is_joined_once_and_can_be_joined_again_after_leaving(
    autojump_clock, scene, tmp_path
):
    async with scene.open(tmp_path):
        with pytest.raises(nunchi.RoomUnavailable, match="already"):
            await scene.runtime.join(scene.agent, room="ops", send=scene.send)
        await scene.turn("m1")
        await scene.room.leave()
        with pytest.raises(nunchi.RoomUnavailable, match="left"):
            await scene.say("m2")
        scene.room = await scene.runtime.join(scene.agent, room="ops", send=scene.send)
        await scene.turn("m2")
    assert scene.outcomes == ["sent", "sent"]
    with pytest.raises(nunchi.RoomUnavailable, match="stopped"):
        await scene.say("m3")
