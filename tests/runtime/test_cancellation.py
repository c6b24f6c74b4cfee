"""Cancel on each side of the commit point. The sweep enumerates; these tell the stories."""

import pytest
import trio
import trio.testing

import nunchi_actors as nunchi
from tests.support.rooms import ids, stages


@pytest.mark.parametrize(("stage", "receipts"), [("judge", "O"), ("speak", "OAH")])
async def test_cancel_before_the_commit_point_has_no_effect(
    autojump_clock, scene, tmp_path, stage, receipts
):
    async with scene.open(tmp_path):
        reached, release = scene.hold(stage)
        await scene.say("m1")
        await reached.wait()
        scene.room.cancel()
        release.set()
        await scene.room.wait_idle()
        assert (scene.sent, scene.outcomes) == ([], ["cancelled"])
        await scene.turn("m2")
    assert stages(tmp_path) == [receipts, "OAHT"]


@pytest.mark.parametrize("stage", ["judge", "speak", "ready"])
async def test_a_cancel_unwinds_a_stage_at_once(autojump_clock, scene, tmp_path, stage):
    class Outlet(nunchi.Outlet):
        async def ready(self):
            await scene.pass_gate("ready")

    async with scene.open(tmp_path, send=Outlet()):
        reached, _ = scene.hold(stage)
        await scene.say("m1")
        await reached.wait()
        cancelled_at = trio.current_time()
        scene.room.cancel()
        await scene.room.wait_idle()
        assert (scene.outcomes, trio.current_time()) == (["cancelled"], cancelled_at)


async def test_cancel_between_intent_and_commit_point_aborts_the_intent(
    autojump_clock, scene, tmp_path
):
    class Outlet(nunchi.Outlet):
        async def ready(self):
            trio.lowlevel.spawn_system_task(cancel)  # Runs while the intent is being written.

        async def send(self, effect):
            return await scene.send(effect.action)

    async def cancel():
        scene.room.cancel()

    async with scene.open(tmp_path, send=Outlet()):
        await scene.turn("m1")
    assert (scene.sent, scene.outcomes, stages(tmp_path)) == ([], ["cancelled"], ["OAH"])
    with nunchi.open_reader(tmp_path) as reader:
        assert reader.explain("m1").turns[0].effect_status == "aborted"


async def test_cancel_after_the_commit_point_lets_the_send_finish(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        reached, release = scene.hold("send")
        await scene.say("m1")
        await reached.wait()
        scene.room.cancel()
        await trio.sleep(10)
        assert scene.outcomes == []
        release.set()
        await scene.room.wait_idle()
    assert (scene.outcomes, stages(tmp_path)) == (["sent"], ["OAHT"])


@pytest.mark.parametrize("exit", ["normally", "cancelled", "leave"])
@pytest.mark.parametrize(("stage", "outcome"), [("speak", "cancelled"), ("send", "sent")])
async def test_leaving_cancels_early_work_and_waits_for_late(
    autojump_clock, scene, tmp_path, nursery, exit, stage, outcome
):
    async def release_later():
        await trio.sleep(5)
        release.set()

    with trio.CancelScope() as service:
        async with scene.open(tmp_path):
            reached, release = scene.hold(stage)
            await scene.say("m1")
            await reached.wait()
            nursery.start_soon(release_later)
            if exit == "leave":
                await scene.room.leave()
                assert scene.outcomes == [outcome]
            elif exit == "cancelled":
                service.cancel()
                await trio.sleep_forever()
    assert service.cancelled_caught == (exit == "cancelled")
    with nunchi.open_reader(tmp_path) as reader:
        assert [turn.outcome for turn in reader.turns()] == [outcome]


async def test_stop_drops_waiting_messages_and_keeps_them_as_context(
    autojump_clock, scene, tmp_path
):
    async with scene.open(tmp_path):
        reached, _ = scene.hold("speak")
        await scene.say("m1")
        await reached.wait()
        await scene.say("m2")
        await scene.say("m3")
        scene.room.cancel()
        await scene.room.wait_idle()
        assert (scene.sent, scene.outcomes) == ([], ["cancelled"])
        await scene.turn("m4")
    assert ids(scene.requests[-1]) == ["m1", "m2", "m3", "m4"]
    assert scene.requests[-1].new_event_ids == ("m4",)


async def test_an_event_that_is_still_queued_is_cancelled_and_stored(
    autojump_clock, scene, tmp_path
):
    async with scene.open(tmp_path):
        await scene.say("m1")
        scene.room.cancel()
        await scene.room.wait_idle()
        await scene.say("m2")
    assert scene.sent == []
    with nunchi.open_reader(tmp_path) as reader:
        assert [event.id for event in reader.events()] == ["m1", "m2"]


async def test_twenty_events_during_a_slow_turn_make_one_further_opportunity(
    autojump_clock, scene, tmp_path
):
    later = [f"m{n}" for n in range(1, 21)]
    async with scene.open(tmp_path):
        reached, release = scene.hold("speak")
        await scene.say("m0")
        await reached.wait()
        for id in later:
            await scene.say(id)
            await trio.testing.wait_all_tasks_blocked()
        release.set()
        await scene.room.wait_idle()
    assert [request.trigger_event_id for request in scene.requests] == ["m0", "m20"]
    assert scene.requests[1].new_event_ids == tuple(later)
    assert set(ids(scene.turns[1].wake)) > {"m0", *later}


async def test_the_deadline_holds_against_a_participant_that_never_yields(
    scene, tmp_path, autojump_clock
):
    async def blocks(turn):
        autojump_clock.jump(11)
        return nunchi.Say(text="late")

    scene.action = blocks
    async with scene.open(tmp_path, limits=nunchi.Limits(turn_seconds=10)):
        await scene.turn("m1")
    assert (scene.sent, scene.outcomes) == ([], ["timed-out"])


@pytest.mark.parametrize("fault", ["hangs", "raises", "returns None"])
async def test_a_doubtful_send_is_unknown_and_not_repeated(autojump_clock, scene, tmp_path, fault):
    async def send(action):
        scene.sent.append(action)
        if fault == "raises":
            raise OSError("reset")
        if fault == "hangs":
            await trio.sleep_forever()

    async with scene.open(tmp_path, send=send):
        await scene.turn("m1")
    assert (len(scene.sent), scene.outcomes, stages(tmp_path)) == (1, ["unknown"], ["OAHT"])


@pytest.mark.parametrize("error", [KeyError("mine"), ExceptionGroup("mine", [KeyError()])])
async def test_the_callers_exception_comes_out_as_it_was_raised(
    autojump_clock, scene, tmp_path, error
):
    with pytest.raises(type(error)) as raised:
        async with scene.open(tmp_path):
            await scene.say("m1")
            raise error
    assert (repr(raised.value), raised.value.__context__) == (repr(error), None)
