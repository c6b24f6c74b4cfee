"""A backup is one moment of the journal, and a start from it repeats no post."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.contract import timestamp_of
from nunchi_actors.journal import back_up, restore_backup
from nunchi_actors.testing.discord import open_discord
from tests.discord.harness import seated
from tests.journal.test_formats import stored  # noqa: F401 (A fixture.)
from tests.journal.test_retention import set_clock, triggers  # noqa: F401
from tests.support.bytes import holding
from tests.support.rooms import Scene, ids

HOUR = 3600


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy.db"


@pytest.mark.parametrize("is_copied_by_hand", [False, True])
async def test_what_was_answered_after_the_backup_is_context(state, copy, is_copied_by_hand):
    async with Scene().open(state) as scene:
        await scene.turn("m1")
        await scene.runtime.flush()
        back_up(state, copy)
        await scene.turn("m2", timestamp=(answered := timestamp_of(time.time())))
        await scene.turn("m3", timestamp=answered)
    shutil.rmtree(state)
    if is_copied_by_hand:
        state.mkdir()
        shutil.copy(copy, state / "journal.db")
    else:
        restore_backup(state, copy)
    for redelivered in ("m2", "m3"):  # It holds after a further restart too.
        async with Scene().open(state) as scene:
            await scene.turn("m1")
            await scene.turn(redelivered, timestamp=answered)
        assert scene.sent == []
    async with Scene().open(state) as scene:
        await scene.turn("m4", timestamp=timestamp_of(time.time()))
    assert [id for id in ids(scene.turns[0].wake) if id[0] == "m"] == ["m1", "m2", "m3", "m4"]


async def test_the_replaced_journal_passes_on_its_ids_and_erasures(state, copy):
    async with Scene().open(state) as scene:
        await scene.turn("m1", "marzipan", "chat:quillon")
        await scene.turn("m2", "nougat")
        await scene.runtime.flush()
        back_up(state, copy)
        await scene.turn("undated")
        await scene.room.delete("m2")
        await scene.runtime.forget_person("quillon")
    restore_backup(state, copy, replace=True)
    async with Scene().open(state) as scene:
        await scene.turn("undated")
        await scene.turn("m0", "marzipan", "chat:quillon", timestamp="2020-01-01T00:00:00Z")
    assert (scene.sent, holding(state, "marzipan", "quillon", "nougat")) == ([], [])


async def test_a_post_that_was_under_way_is_not_tried_again(state, copy):
    async with Scene().open(state) as scene:
        reached, release = scene.hold("send")
        await scene.say("m1")
        await reached.wait()
        back_up(state, copy)
        release.set()
    restore_backup(state, copy, replace=True)
    async with Scene().open(state) as scene:
        await scene.turn("m1")
    with nunchi.open_reader(state) as reader:
        assert (scene.sent, [turn.outcome for turn in reader.turns()]) == ([], ["unknown"])


async def test_follow_ups_and_schedules_fire_once(autojump_clock, state, copy, set_clock):  # noqa: F811
    daily = {"schedule": [nunchi.Schedule(cron="0 9 * * *", room="ops", note="daily")]}

    def notes(scene):
        wakes = (turn.wake for turn in scene.turns)
        return [w.events[-1].text for w in wakes if w.trigger_event_id not in ("soon", "late")]

    async with Scene().open(state, **daily) as scene:
        for id, hours in (("soon", 1), ("late", 36)):
            follow_up = nunchi.FollowUp(after_seconds=hours * HOUR, note=id)
            scene.action = nunchi.Say("ok", follow_up=follow_up)
            await scene.turn(id)
        scene.action = nunchi.Say("ok")
        await scene.runtime.flush()
        back_up(state, copy)
        await trio.sleep(24 * HOUR)
    assert sorted(notes(scene)) == ["daily", "soon"]
    set_clock(1)
    restore_backup(state, copy, replace=True)
    async with Scene().open(state, **daily) as scene:
        await trio.sleep(24 * HOUR)
    assert sorted(notes(scene)) == ["daily", "late"]


async def test_a_discord_catch_up_answers_nothing_again(state, copy):
    async with open_discord() as discord:
        async with seated(discord, state, None, "once") as scene:
            await scene.look()
            await scene.runtime.flush()
            back_up(state, copy)
            await scene.wake_for(asked := discord.say(f"{discord.bot.mention} are you there?"))
        restore_backup(state, copy, replace=True)
        async with seated(discord, state) as scene:
            seen, _ = await scene.look()
        assert (asked.event_id in seen, len(scene.records), len(discord.posts)) == (True, 1, 1)


async def test_a_killed_process_leaves_no_log_to_be_applied_to_the_backup(state, copy, tmp_path):
    async with Scene().open(state) as scene:
        await scene.turn("m1")
        await scene.runtime.flush()
        back_up(state, copy)
        await scene.turn("m2")
        await scene.runtime.flush()
        await trio.run_process(["cp", "-R", state, killed := tmp_path / "killed"])
    assert triggers(killed) == ["m1", "m2"]
    restore_backup(killed, copy, replace=True)
    assert triggers(killed) == ["m1"]


async def test_nothing_is_overwritten_unasked_and_no_half_file_is_left(state, copy, tmp_path):
    async with Scene().open(state) as scene:
        await scene.turn("m1")
        back_up(state, copy)
        with pytest.raises(nunchi.JournalError, match="locked"):
            restore_backup(state, copy, replace=True)
    before = copy.read_bytes()
    (junk := tmp_path / "junk").write_text("not a database" * 100)
    for attempt, problem in (
        (lambda: back_up(state, copy), "exists"),
        (lambda: back_up(state, tmp_path), "is a folder"),
        (lambda: back_up(state, tmp_path / "no" / "x.db"), "no folder"),
        (lambda: back_up(state, state / "journal.db", replace=True), "journal itself"),
        (lambda: back_up(tmp_path / "none", tmp_path / "x.db"), "no journal"),
        (lambda: restore_backup(state, copy), "exists"),
        (lambda: restore_backup(state, junk, replace=True), "not a database"),
        (lambda: restore_backup(state, tmp_path / "none", replace=True), "not a backup"),
    ):
        with pytest.raises(nunchi.JournalError, match=problem):
            attempt()
    assert {path.name for path in tmp_path.iterdir()} == {"state", "copy.db", "junk"}
    assert (copy.read_bytes(), copy.stat().st_mode & 0o777) == (before, 0o600)
    assert triggers(state) == ["m1"]


def test_every_format_is_copied_as_it_is_and_replaces_a_damaged_journal(stored, copy):  # noqa: F811
    def format_of(path):
        with closing(sqlite3.connect(path)) as database:
            return database.execute("PRAGMA user_version").fetchone()

    before = triggers(stored)
    back_up(stored, copy)
    assert format_of(copy) == format_of(stored / "journal.db")
    (stored / "journal.db").write_text("damaged" * 1000)
    restore_backup(stored, copy, replace=True)
    assert triggers(stored) == before


async def test_a_restore_does_not_give_back_the_budget(state, copy):
    async def speak(turn):
        turn.spend(nunchi.Usage(1, 0))
        return nunchi.Say("hello")

    speak.billed_as = nunchi.Model("dear", nunchi.Price(input=1e6, output=0))
    settings = {"participant": speak, "attention": None, "budget": nunchi.Budget(usd_per_month=9)}
    async with Scene().open(state, **settings) as scene:
        back_up(state, copy)
        await scene.turn("m1")
    restore_backup(state, copy, replace=True)
    async with Scene().open(state, **settings) as scene:
        assert [each.spent_usd for each in scene.runtime.statistics().budgets] == [1]
