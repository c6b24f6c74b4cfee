"""Crashes stay in their room, and services outlive the rooms that need them."""

import asyncio
import functools
import itertools
import math

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.actors import attention
from nunchi_actors.operator.requests import Health


@pytest.fixture
def buggy_attention(monkeypatch):
    """A bug of our own, which strikes on any moment that contains `boom`."""
    real = attention.Attention._answer

    async def decide(self, call):
        if call.view.packet.events[-1].text == "boom":
            raise ZeroDivisionError("a bug")
        return await real(self, call)

    monkeypatch.setattr(attention.Attention, "_answer", decide)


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


class Steady(nunchi.Outlet):
    name = "steady"

    def __init__(self, agent):
        self.agents, self.sent = [agent], 0

    async def run(self, venue, *, task_status):
        task_status.started()
        place = nunchi.Place(platform="steady", id="dev", continuity_scope_id="steady:dev")
        for number in itertools.count():
            event = nunchi.Message(id=f"s{number}", author_id="zoe", text="hi")
            await venue.room(self.agents[0], place, self).observe(event)
            await trio.sleep(100)

    async def send(self, effect):
        self.sent += 1
        return nunchi.Delivery(status="sent")


@pytest.mark.parametrize("fault", [OSError("reset"), SystemExit(1), asyncio.CancelledError()])
async def test_a_transport_that_keeps_crashing_is_retried_while_the_other_carries_on(
    autojump_clock, scene, tmp_path, fault
):
    async with scene.open(tmp_path):
        await scene.runtime.attach(steady := Steady(scene.agent))
        await scene.runtime.attach(flaky := Flaky(scene.agent, *[fault] * 50))
        await trio.sleep(950)
        [problem] = Health([]).problems(scene.runtime.statistics())
        assert "flaky" in problem
        assert f"restarted after {type(fault).__name__}" in problem
        assert 10 < flaky.starts < 50
        await trio.sleep(3000)
        assert Health([]).problems(scene.runtime.statistics()) == []
    assert (steady.sent, flaky.starts) == (40, 51)


async def test_a_transport_that_never_starts_can_be_tried_for_ever(autojump_clock, scene, tmp_path):
    class Stillborn(Flaky):
        async def run(self, venue, *, task_status):
            if self.faults:
                raise self.faults.pop()
            await super().run(venue, task_status=task_status)

    async with scene.open(tmp_path):
        with pytest.raises(nunchi.NunchiError, match="keeps failing"):
            await scene.runtime.attach(Stillborn(scene.agent, *[OSError()] * 20))
        assert scene.runtime.statistics().transports == ()
        await scene.runtime.attach(Stillborn(scene.agent, *[OSError()] * 20), keep_trying=True)
        assert scene.runtime.statistics().transports[0].connected


async def test_a_fatal_error_stops_one_of_two_transports(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        await scene.runtime.attach(steady := Steady(scene.agent))
        await scene.runtime.attach(flaky := Flaky(scene.agent, nunchi.TransportError("revoked")))
        await trio.sleep(950)
        [problem] = Health([]).problems(scene.runtime.statistics())
        assert "stopped for good: revoked" in problem
    assert (steady.sent, flaky.starts) == (10, 1)


async def test_a_back_ends_service_is_retried_for_as_long_as_it_takes(
    autojump_clock, scene, tmp_path
):
    class Worker:
        starts = 0

        async def __call__(self, turn):
            return None

        async def serve(self, *, task_status):
            self.starts += 1
            task_status.started()
            await trio.sleep(1 if self.starts < 20 else math.inf)
            raise nunchi.BackendError("failure", "the worker died")

    async with scene.open(tmp_path, participant=Worker()):
        await trio.sleep(100)
        down = scene.runtime.statistics().services_down
        assert down == (("vigil participant", "failure: the worker died"),)
        await trio.sleep(2000)
        assert scene.runtime.statistics().services_down == ()


async def test_a_service_that_never_starts_holds_up_only_its_agent(autojump_clock, scene, tmp_path):
    class Stuck:
        async def __call__(self, turn):
            return None

        async def serve(self, *, task_status):
            await trio.sleep_forever()

    async with scene.open(tmp_path), trio.open_nursery() as joining:
        join = functools.partial(scene.runtime.join, room="dev", send=scene.send)
        joining.start_soon(join, nunchi.Agent(id="stuck", participant=Stuck()))
        await trio.sleep(1)
        with trio.fail_after(1):
            await join(scene.agent)
        joining.cancel_scope.cancel()
