"""What a release stored opens, whole, in every later one."""

import sqlite3
from contextlib import closing

import pytest

import nunchi_actors as nunchi
from nunchi_actors.journal.sqlite import SqliteStore
from nunchi_actors.journal.sqlite.schema import MIGRATIONS
from tests.journal.sample import FORMATS, RESTART, seated
from tests.support.rooms import ids


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1), ids="format {}".format)
def stored(request, tmp_path):
    (directory := tmp_path / "stored").mkdir(mode=0o700)
    with closing(sqlite3.connect(directory / "journal.db")) as database:
        database.executescript((FORMATS / f"{request.param}.sql").read_text(encoding="utf-8"))
    return directory


def schema_after_opening(directory):
    with closing(SqliteStore.open(directory)) as store:
        return set(store.database.execute("SELECT name, sql FROM sqlite_schema"))


def test_it_migrates_to_the_schema_of_a_new_journal(stored, tmp_path):
    assert schema_after_opening(stored) == schema_after_opening(tmp_path / "new")


def test_it_can_be_read_before_any_run(stored):
    with nunchi.open_reader(stored) as reader:
        assert [(turn.trigger_event_id, turn.outcome) for turn in reader.turns()] == [
            ("spoken", "sent"),
            ("restart", "sent"),
            ("silent", "silent"),
            ("noise", "suppressed"),
            ("interrupted", "unknown"),
        ]
        assert reader.explain("noise").turns[0].turn.reasons == ("noise",)
        assert reader.explain("restart").turns[0].authorization[-1]["outcome"] == "ALLOW"
        assert [audit.kind for audit in reader.explain("gone").audits] == ["context-only", "delete"]
        assert reader.verify().problems == ()


async def test_a_run_carries_on_from_it(stored):
    async with seated(stored) as scene:
        for duplicate in ("gone", "interrupted"):
            await scene.turn(duplicate)
        scene.action = RESTART
        await scene.turn("new")
        assert [order.room for order in scene.runtime.statistics().pauses] == ["lobby"]
    (turn,), (record,) = scene.turns, scene.records
    history = [id for id in ids(turn.wake) if not id.startswith("post:")]
    assert history == ["old", "spoken", "restart", "silent", "noise", "interrupted", "new"]
    assert turn.wake.events[0].text == "café, edited ☕"
    assert turn.wake.actors["zoe"].display_name == "Zoë"
    assert [attachment.name for attachment in turn.attachments["old"]] == ["log.txt"]
    assert turn.wake.coverage.has_gaps
    assert turn.session.id == "after-silent"
    assert (record.outcome, record.detail.split(":")[0]) == ("denied", "replay")
    assert scene.sent == []
