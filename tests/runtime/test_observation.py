"""Duplicates, restarts, edits, deletes and gaps."""

import itertools
import time

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.journal.sqlite import SqliteStore
from nunchi_actors.runtime import retention
from tests.support.rooms import ids


def audits(directory):
    with nunchi.open_reader(directory) as reader:
        return [(audit.kind, audit.event_id) for audit in reader.audits()]


def message(id, text="hi", **fields):
    return nunchi.Message(id=id, author_id="zoe", text=text, **fields)


async def test_a_duplicate_makes_no_turn_beyond_retention_or_after_a_restart(
    autojump_clock, scene, tmp_path
):
    limits = nunchi.Limits(retention_events=2)
    async with scene.open(tmp_path, limits=limits):
        for id in ("m1", "m1", "m2", "m3", "m1"):
            await scene.turn(id)
    async with scene.open(tmp_path, limits=limits):
        await scene.turn("m1")
    assert [request.trigger_event_id for request in scene.requests] == ["m1", "m2", "m3"]
    assert audits(tmp_path) == [("duplicate", "m1")] * 3


async def test_a_duplicate_is_known_in_a_history_too_long_to_list(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        for n in range(2600):
            await scene.room.observe(message(f"m{n}"), context_only=True)
    async with scene.open(tmp_path):
        for id in ("m0", "new"):
            await scene.turn(id)
    assert [request.trigger_event_id for request in scene.requests] == ["new"]


async def test_self_is_the_actor_id_and_never_a_name(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, names=["Vigil"]):
        await scene.turn("own", author="vigil")
        await scene.turn("m1", author="u2", actors={"u2": nunchi.Actor(display_name="Vigil")})
    assert [ids(request) for request in scene.requests] == [["own", "m1"]]
    assert audits(tmp_path) == [("own-event", "own")]


async def test_history_is_context_and_the_restart_is_a_gap(autojump_clock, scene, tmp_path):
    scene.action = None
    async with scene.open(tmp_path):
        await scene.turn("m1")
    await trio.sleep(1)
    async with scene.open(tmp_path):
        assert await scene.room.newest_message_id() == "m1"
        await scene.turn("m2")
    before, after = scene.requests
    assert (ids(after), after.new_event_ids) == (["m1", "m2"], ("m2",))
    assert (before.coverage.has_restart_gap, after.coverage.has_restart_gap) == (False, True)


async def test_backfill_is_never_news(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        await scene.room.observe(message("old", mentioned_actor_ids=["vigil"]), context_only=True)
        await scene.turn("m1")
    assert [(ids(r), r.new_event_ids) for r in scene.requests] == [(["old", "m1"], ("m1",))]


async def test_a_dormant_room_has_no_tasks_and_wakes_with_its_window(
    autojump_clock, scene, tmp_path
):
    scene.action = None
    async with scene.open(tmp_path):
        assert scene.runtime.statistics().rooms == ()
        await trio.sleep(1)
        tasks = trio.lowlevel.current_statistics().tasks_living
        await scene.turn("m1")
        await trio.sleep(301)
        assert trio.lowlevel.current_statistics().tasks_living == tasks
        await scene.turn("m2")
    assert ids(scene.requests[1]) == ["m1", "m2"]
    assert not scene.requests[1].coverage.has_gaps


async def test_a_gap_cancels_and_outlasts_dormancy(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        reached, _ = scene.hold("speak")
        await scene.say("m1")
        await reached.wait()
        scene.room.gap("the connection was lost")
        await trio.sleep(400)
        await scene.turn("m2")
    assert scene.outcomes == ["cancelled", "sent"]
    assert scene.requests[1].coverage.has_gaps


async def test_overflow_is_refused_and_recorded_as_one_gap(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        taken = [scene.room.observe_nowait(message(f"m{n}")) for n in range(1100)]
        await scene.room.wait_idle()
        await scene.turn("next")
    assert taken == [True] * 1024 + [False] * 76
    assert audits(tmp_path) == [("gap", None)]
    assert scene.requests[-1].coverage.has_gaps


async def test_a_stream_of_events_lets_other_tasks_run(autojump_clock, scene, tmp_path):
    observed, seen_at = 0, []

    async def neighbour():
        while True:
            seen_at.append(observed)
            await trio.lowlevel.checkpoint()

    async with scene.open(tmp_path), trio.open_nursery() as nursery:
        nursery.start_soon(neighbour)
        while observed < 500:
            await scene.say(f"m{observed}")
            observed += 1
        nursery.cancel_scope.cancel()
    # Trio shuffles each pass, so the stream can run twice between two of its neighbour's steps.
    assert max(b - a for a, b in itertools.pairwise([*seen_at, observed])) <= 2 * 32


@pytest.mark.parametrize("queued", [0, 1, 31, 32])
async def test_a_cancelled_observe_delivers_nothing(autojump_clock, scene, tmp_path, queued):
    async with scene.open(tmp_path):
        for number in range(queued):
            scene.room.observe_nowait(message(f"m{number}"))
        with trio.CancelScope() as scope:
            scope.cancel()
            await scene.say("late")
        assert scope.cancelled_caught
    with nunchi.open_reader(tmp_path) as reader:
        assert "late" not in [event.id for event in reader.events()]


async def test_an_edit_wakes_only_when_it_newly_mentions_the_agent(autojump_clock, scene, tmp_path):
    scene.action = None
    async with scene.open(tmp_path):
        await scene.turn("m1", "first")
        for text, mentions in [("second", []), ("third", ["vigil"]), ("fourth", ["vigil"])]:
            await scene.room.edit(message("m1", text, mentioned_actor_ids=mentions))
            await scene.room.wait_idle()
    async with scene.open(tmp_path):
        await scene.turn("m2")
    assert [request.trigger_event_id for request in scene.requests] == ["m1", "m1:edited", "m2"]
    assert [event.text for event in scene.requests[-1].events] == ["fourth", "fourth", "hi"]


@pytest.mark.parametrize("deleted_is_trigger", [True, False])
async def test_a_deleted_request_gets_no_reply_and_leaves_no_text(
    autojump_clock, scene, tmp_path, deleted_is_trigger
):
    scene.judgment = nunchi.Judgment(disposition="WAKE", reasons=["asks about hunter2"])
    scene.action = nunchi.Say(text="sure", origin_event_id="m1")
    async with scene.open(tmp_path, manners=nunchi.Manners()):
        reached, release = scene.hold("speak")
        await scene.say("m1", "my password is hunter2")
        if not deleted_is_trigger:
            await scene.say("m2")
        await reached.wait()
        await scene.runtime.flush()
        scene.judgment = nunchi.Judgment(disposition="WAKE")
        await scene.room.delete("m1")
        release.set()
        await scene.room.wait_idle()
        await scene.runtime.flush()
        assert (scene.sent, scene.outcomes[0]) == ([], "cancelled")
        assert "deleted" in scene.records[0].detail
        assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())
        await scene.turn("m1", "my password is hunter2")
        await scene.turn("m3")
    assert all("m1" not in ids(request) for request in scene.requests[1:])


@pytest.mark.parametrize("hours_later", [0, 5])
async def test_a_delete_also_takes_the_reasons_of_later_turns(
    autojump_clock, scene, tmp_path, hours_later
):
    scene.judgment = nunchi.Judgment(disposition="SUPPRESS", confidence=1, reasons=["hunter2"])
    async with scene.open(tmp_path):
        await scene.turn("m1", "my password is hunter2")
        await trio.sleep(hours_later * 3600)
        await scene.turn("m2")
        await scene.room.delete("m1")
    assert ids(scene.requests[-1]) == ["m1", "m2"]
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


async def test_deleting_an_old_post_takes_its_text(autojump_clock, scene, tmp_path):
    scene.action = nunchi.Say(text="hunter2")
    async with scene.open(tmp_path):
        await scene.turn("m1")
        await trio.sleep(5 * 3600)
        await scene.room.delete(f"post:{scene.records[0].request_id}")
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("stopped", "outcomes"), [(False, ["cancelled", "sent"]), (True, ["cancelled"])]
)
async def test_a_delete_does_not_cost_others_their_answer(
    autojump_clock, scene, tmp_path, stopped, outcomes
):
    async with scene.open(tmp_path, manners=nunchi.Manners()):
        reached, _ = scene.hold("speak")
        await scene.say("question")
        await scene.say("oops", author="sam")
        await reached.wait()
        if stopped:
            scene.room.cancel()
        await scene.room.delete("oops")
        await scene.room.wait_idle()
    assert scene.outcomes == outcomes
    assert [action.origin_event_id for action in scene.sent] == ["question"] * (not stopped)


async def test_a_failed_turns_news_is_new_for_the_next(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        for id, scene.action in [("m1", OSError("down")), ("m2", None), ("m3", None)]:
            await scene.turn(id)
    assert [turn.new_event_ids for turn in scene.turns] == [("m1",), ("m1", "m2"), ("m3",)]


async def test_chatter_does_not_push_out_what_the_turn_is_about(autojump_clock, scene, tmp_path):
    async def chatter(label):
        for n in range(30):
            await scene.say(f"{label}{n}", author="sam")

    async def judge(request):
        await chatter("judging")
        return nunchi.Judgment(disposition="WAKE", evidence_event_ids=["question"])

    async def speak(turn):
        if not turn.draft:
            await chatter("composing")
        return nunchi.Reply(text="yes", target_event_id="question")

    scene.judgment, scene.action = judge, speak
    async with scene.open(tmp_path, manners=nunchi.Manners()):
        await scene.say("question")
        await scene.turn("lol", author="sam")
    assert ["question" in ids(turn.wake) for turn in scene.turns] == [True, True]
    assert scene.outcomes == ["sent"]


async def test_rooms_of_one_name_on_two_platforms_stay_apart(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        await scene.turn("m1", "private")
        place = nunchi.Place(platform="irc", id="ops", continuity_scope_id="irc:ops")
        scene.room = await scene.runtime.join(scene.agent, room=place, send=scene.send)
        await scene.turn("m1", "public")
    assert [event.text for event in scene.requests[1].events] == ["public"]


@pytest.mark.parametrize(
    "event",
    [
        "hello",
        nunchi.Message(id=1, author_id="zoe", text="hi"),
        nunchi.Message(id="", author_id="zoe", text="hi"),
        nunchi.Message(id="m", author_id="zoe", text=None),
        nunchi.Message(id="m", author_id=["zoe"], text="hi"),
        nunchi.Message(id="m", author_id="zoe", text="hi", mentioned_actor_ids=None),
        nunchi.Message(id="m", author_id="zoe", text="hi", mentioned_actor_ids="vigil"),
        nunchi.Message(id="m\0m", author_id="zoe", text="hi"),
        nunchi.Message(id="m" * 600, author_id="zoe", text="hi"),
    ],
)
async def test_an_event_that_cannot_be_built_is_refused_and_audited(
    autojump_clock, scene, tmp_path, event
):
    async with scene.open(tmp_path):
        with pytest.raises(nunchi.ContractError):
            await scene.room.observe(event)
        await scene.turn("\ud83d", "half a pair: \ud83d", "\udc00")
    assert scene.outcomes == ["sent"]
    assert [kind for kind, _ in audits(tmp_path)] == ["refused"]


async def test_a_paused_room_keeps_context_and_stays_paused_after_a_restart(
    autojump_clock, scene, tmp_path
):
    async with scene.open(tmp_path):
        await scene.runtime.pause()
    async with scene.open(tmp_path):
        await scene.turn("m1")
        await scene.runtime.resume(room="elsewhere")
        await scene.turn("m2")
        await scene.runtime.resume(room="ops")
        await scene.turn("m3")
    assert [ids(request) for request in scene.requests] == [["m1", "m2", "m3"]]


async def test_pruning_keeps_up_with_what_is_written(autojump_clock, scene, tmp_path, monkeypatch):
    """However much each commit brings, the next round of pruning may remove more."""

    def prune(store, cutoff, now, at_most):
        limits.append(at_most)
        for n in range(3000):
            scene.runtime._commons.log("vigil", "ops").audit("refused", str(n))
        return len(limits) < 4

    limits = []
    async with scene.open(tmp_path):
        await trio.sleep(1)
        monkeypatch.setattr(SqliteStore, "prune", prune)
        await trio.sleep(3600)
    assert limits[0] < 3000 < limits[-1]


async def test_old_rows_are_pruned_whole(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, retention_days=1):
        await scene.turn("m1")
        await trio.sleep(86_400 * 1.2)
        await scene.turn("m2")
    with nunchi.open_reader(tmp_path) as reader:
        counts = reader.verify().counts
        assert [turn.trigger_event_id for turn in reader.turns()] == ["m2"]
    assert (counts["events"], counts["receipts"], counts["effects"]) == (2, 4, 1)


async def test_rows_from_a_clock_that_was_ahead_do_not_stop_pruning(
    autojump_clock, scene, tmp_path, monkeypatch
):
    monkeypatch.setattr(retention, "_PRUNED_AT_ONCE", 1)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 365 * 86_400)
        async with scene.open(tmp_path):
            await scene.turn("ahead")
    async with scene.open(tmp_path, retention_days=1):
        await scene.turn("m1")
        await trio.sleep(86_400 * 1.2)
    with nunchi.open_reader(tmp_path) as reader:
        assert [turn.trigger_event_id for turn in reader.turns()] == ["ahead"]
        assert "m1" not in [event.id for event in reader.events()]
