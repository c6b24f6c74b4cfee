"""The kit as somebody else's tests would use it."""

import subprocess
import sys
import time
from contextlib import asynccontextmanager

import pytest
import trio

from nunchi_actors import Delivery, Say
from nunchi_actors.journal.room_log import RoomLog
from nunchi_actors.testing import (
    Fault,
    ScriptedParticipant,
    ScriptedTransport,
    Violation,
    message,
    open_world,
    replay,
    scripted_agent,
    sweep,
)
from nunchi_actors.testing.memory import opened
from nunchi_actors.testing.scripted import spin

from .scenarios import post


async def say_to(world, participant=None, **settings):
    chat = ScriptedTransport(scripted_agent(participant, **settings))
    await world.runtime.attach(chat)
    await chat.say("ops", "m1")
    return chat


def test_importing_it_needs_no_test_framework_and_no_discord():
    program = (
        "import sys; sys.modules.update(discord=None, pytest=None, hypothesis=None); "
        "import nunchi_actors.testing"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("stage", "outcome", "effect"),
    [
        ("attention", "cancelled", None),
        ("participant", "cancelled", None),
        ("ready", "cancelled", None),
        ("intent", "cancelled", "aborted"),
        ("effect", "sent", "sent"),
    ],
)
async def test_a_gate_holds_a_turn_at_its_stage(autojump_clock, stage, outcome, effect):
    async with open_world() as world:
        gate = world.hold(stage)
        chat = await say_to(world)
        assert await gate.reached()
        world.runtime.cancel()
        gate.release()
        await world.quiet()
        await world.runtime.flush()
        with world.store.durable() as journal:
            [story] = journal.explain("m1").turns
    assert (story.turn.outcome, story.effect_status) == (outcome, effect)
    assert len(chat.posts) == (outcome == "sent")


async def test_a_gate_says_when_no_turn_came(autojump_clock):
    async with open_world() as world:
        gate = world.hold("effect")
        await say_to(world, ScriptedParticipant(default=None))
        assert not await gate.reached()


@pytest.mark.parametrize("operation", ["write", "commit", "uncertain-commit"])
async def test_nothing_is_posted_if_the_intent_fails(autojump_clock, operation):
    async with open_world() as world:
        gate = world.hold("ready")
        chat = await say_to(world)
        await gate.reached()
        await world.runtime.flush()
        world.store.fail(operation)
        gate.release()
        await world.quiet()
        with opened(world.store.image) as disk:
            intents = disk.execute("SELECT status FROM effects").fetchall()
        assert intents == ([(None,)] if operation == "uncertain-commit" else [])
        world.expect("ops", "error")
    assert not chat.posts


async def test_leaving_a_world_checks_the_invariants():
    with pytest.raises(AssertionError, match="leak: a lease outlived the runtime"):
        async with open_world() as world:
            world.resource("a lease").__enter__()


async def test_a_run_can_be_started_from_an_async_test():
    assert [turn.outcome for turn in replay(post).turns] == ["sent"] * 4


def test_a_participant_that_keeps_its_lock_is_caught_and_replayed():
    async def forgetful(world):
        slot = trio.Semaphore(1)

        async def speak(turn):
            await slot.acquire()
            await spin(2)
            slot.release()  # Not in a `finally`.
            return Say("hello")

        await say_to(world, speak)

    with pytest.raises(Violation, match="no next turn") as raised:
        sweep(forgetful, faults=["cancel"], every=3)
    call = next(line for line in str(raised.value).splitlines() if line.startswith("replay("))
    with pytest.raises(Violation) as again:
        eval(call)
    assert again.value.run.trace == raised.value.run.trace
    assert "FAULT cancel" in str(again.value)


def test_a_sweep_that_never_passes_the_commit_point_fails():
    async def mute(world):
        await say_to(world, ScriptedParticipant(default=None))

    with pytest.raises(AssertionError, match="did not reach both sides"):
        sweep(mute, faults=["cancel"], seeds=1, every=20)


def test_a_resource_that_is_dropped_rather_than_released_is_a_leak():
    async def careless(world):
        async def speak(turn):
            world.resource("a lease").__enter__()

        await say_to(world, speak)

    with pytest.raises(Violation, match="leak: #1 a lease outlived the runtime"):
        replay(careless)


async def never_awaited():
    raise AssertionError


@pytest.mark.parametrize(
    ("check", "complaint"), [(lambda: False, "returned False"), (never_awaited, "cannot be async")]
)
async def test_an_invariant_cannot_fail_in_silence(check, complaint):
    with pytest.raises(AssertionError, match=complaint):
        async with open_world() as world:
            world.invariant(check)


def test_a_replay_whose_fault_never_strikes_fails():
    with pytest.raises(AssertionError, match="'cancel' found nothing to strike from step 9999"):
        replay(post, fault="cancel", step=9999)


def test_a_sweep_with_a_named_fault_that_never_strikes_fails():
    idle = Fault(name="idle", strike=lambda world: None, occasion=lambda world: None)
    with pytest.raises(AssertionError, match="nothing to strike for idle"):
        sweep(post, faults=["cancel", idle], seeds=1, every=50)


def test_the_printed_replay_call_keeps_the_sweeps_options():
    @asynccontextmanager
    async def server():
        yield "up"

    async def needs_a_server(world):
        world.invariant(lambda: world.fixture != "up")

    with pytest.raises(Violation) as raised:
        sweep(needs_a_server, around=server, real_time=True)
    call = "replay(needs_a_server, seed=0, around=server, real_time=True)"
    assert call in str(raised.value).splitlines()


def test_a_fault_of_ones_own_is_not_printed_as_a_name_that_replay_refuses():
    with pytest.raises(Violation) as raised:
        replay(post, fault=Fault(name="mine", strike=lambda world: 1 / 0))
    assert "fault=<your Fault 'mine'>" in str(raised.value)


def test_the_trace_says_why_a_transport_crashed():
    class Shaky(ScriptedTransport):
        async def run(self, venue, *, task_status):
            with trio.move_on_at(1 if trio.current_time() < 1 else float("inf")):
                await super().run(venue, task_status=task_status)
            raise KeyError("token")

    async def shaky(world):
        await world.runtime.attach(Shaky(scripted_agent()))
        await trio.sleep(5)

    assert "scripted crashes: KeyError: 'token'" in str(replay(shaky))


def test_a_wrong_expectation_fails():
    async def hopeful(world):
        await say_to(world, ScriptedParticipant(default=ValueError("oops")))
        world.expect("ops", "sent")

    with pytest.raises(Violation, match=r"ops had \('error',\)"):
        replay(hopeful)


def in_a_world(scenario, **_):
    async def main():
        async with open_world() as world:
            await scenario(world)
            await world.quiet()

    trio.run(main)


either_way = pytest.mark.parametrize("play", [replay, in_a_world])


@either_way
def test_a_task_that_outlives_the_runtime_is_caught(play):
    async def speak(turn):
        trio.lowlevel.spawn_system_task(trio.sleep_forever, name="stray")

    with pytest.raises(AssertionError, match="the task stray outlived"):
        play(lambda world: say_to(world, speak))


async def test_a_task_of_the_tests_own_may_outlive_a_world(nursery):
    async with open_world() as world:
        nursery.start_soon(trio.sleep_forever)
        await say_to(world)
        await world.quiet()
    assert [turn.outcome for turn in world.turns()] == ["sent"]


@either_way
def test_a_process_that_outlives_the_runtime_is_caught(play):
    processes = []

    async def speak(turn):
        processes.append(await trio.lowlevel.open_process(["sleep", "600"]))

    try:
        with pytest.raises(AssertionError, match=r"the process \d+ outlived"):
            play(lambda world: say_to(world, speak), real_time=True)
    finally:
        for process in processes:
            process.kill()
            trio.run(process.wait)


@either_way
def test_news_with_neither_a_turn_nor_a_reason_is_caught(play, monkeypatch):
    monkeypatch.setattr(RoomLog, "audit", lambda *_, **__: None)

    async def deaf(world):
        chat = await say_to(world)
        await world.quiet()
        await chat.room("ops").observe(message("m2"), context_only=True)
        await world.quiet()

    with pytest.raises(AssertionError, match="unheard: m2 of vigil in ops had no turn"):
        play(deaf)


def test_a_hang_under_a_shield_is_reported():
    async def speak(turn):
        with trio.CancelScope(shield=True):
            await trio.sleep_forever()

    with pytest.raises(Violation, match="hang: the run did not end"):
        replay(lambda world: say_to(world, speak))


def test_virtual_time_waits_for_a_thread():
    async def threaded(world):
        async def send(action):
            await trio.to_thread.run_sync(time.sleep, 0.02)
            return Delivery(status="sent")

        room = await world.runtime.join(scripted_agent(), room="ops", send=send)
        await room.observe(message("m1"))

    assert [turn.outcome for turn in replay(threaded).turns] == ["sent", "sent"]


def test_what_is_around_outlives_the_runtime():
    @asynccontextmanager
    async def server():
        state = {"is_up": True}
        yield state
        state["is_up"] = False

    async def shut_down_under_a_send(world):
        async def send(action):
            world.service.cancel()
            await trio.sleep(1)
            return Delivery(status="sent" if world.fixture["is_up"] else "failed")

        room = await world.runtime.join(scripted_agent(), room="ops", send=send)
        await room.observe(message("m1"))

    assert [t.outcome for t in replay(shut_down_under_a_send, around=server).turns] == ["sent"]


def test_a_fault_that_raises_fails_the_run():
    with pytest.raises(Violation, match="the fault itself raised ZeroDivisionError"):
        replay(post, fault=Fault(name="mine", strike=lambda world: 1 / 0))


def test_an_unknown_fault_is_refused_by_name():
    with pytest.raises(ValueError, match="no fault 'cancle'; the faults are cancel, "):
        sweep(post, faults=["cancle"])


def test_ctrl_c_interrupts_the_sweep_rather_than_failing_a_run():
    async def speak(turn):
        raise KeyboardInterrupt

    async def interrupted(world):
        await world.runtime.attach(chat := ScriptedTransport(scripted_agent(speak)))
        await chat.say("ops", "m1")

    with pytest.raises(KeyboardInterrupt):
        sweep(interrupted)
