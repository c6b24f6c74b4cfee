"""What an operation costs in a large journal, counted in steps of SQLite's virtual machine."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import trio
from attrs import evolve

import nunchi_actors as nunchi
from nunchi_actors.journal.sqlite import store
from tests.journal.sample import RESTART, seated

SMALL, LARGE = 3000, 6000  # Both are beyond every bounded look: a round of pruning, listed ids.
# How each table's last row differs in its copies. One is made for each minute that follows it.
COPIES = {
    "events": {"id": "id || n", "received_at": "received_at + later"},
    "audits": {"id": "id || n", "at": "at + later"},
    "turns": {
        "request_id": "request_id || n",
        "started_at": "started_at + later",
        "saw_back_to": "saw_back_to + later",
    },
    "receipts": {"request_id": "request_id || n"},
    "effects": {"request_id": "request_id || n"},
    "authorizations": {"request_id": "request_id || n"},
    "grants": {"operation_key": "operation_key || n"},
}
AGED = [(t, c) for t in COPIES for c, value in COPIES[t].items() if value.endswith("later")]


async def seed(directory):
    async with seated(directory) as scene:
        await scene.turn("oldest")
        scene.action = RESTART
        await scene.turn("restart")
        await scene.turn("restart")  # For an audit.


def multiply(database, table, copies):
    columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
    values = ", ".join(COPIES[table].get(column, column) for column in columns)
    last = "stage = 'observation'" if table == "receipts" else "1"
    database.execute(f"""
        WITH RECURSIVE copy (n, later) AS (
            SELECT 1, 60 UNION ALL SELECT n + 1, later + 60 FROM copy WHERE n < {copies}
        )
        INSERT INTO {table} SELECT {values}
        FROM (SELECT * FROM {table} WHERE {last} ORDER BY rowid DESC LIMIT 1), copy
    """)


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    directories = {copies: tmp_path_factory.mktemp("state") for copies in (SMALL, LARGE)}
    for copies, directory in directories.items():
        trio.run(seed, directory)
        with closing(sqlite3.connect(directory / "journal.db")) as database, database:
            for table in COPIES:
                multiply(database, table, copies)
            for table, column in AGED:  # So that the last copy is two hours old.
                database.execute(f"UPDATE {table} SET {column} = {column} - {60 * copies + 7200}")
    return directories


class Measured(Exception):
    """Leaves the scene before its `verify`, which the copies would not pass."""


async def cost(directory, monkeypatch, operation):
    steps = []

    def connect(path, real=store.connect):
        database = real(path)
        database.set_progress_handler(lambda: steps.append(None), 100)
        return database

    with monkeypatch.context() as patch, pytest.raises(Measured):
        patch.setattr(store, "connect", connect)
        async with seated(directory) as scene:
            await operation(scene)
            await scene.room.wait_idle()
            await scene.runtime.flush()
            raise Measured
    return 100 * len(steps)


async def growth(journals, tmp_path, monkeypatch, operation):
    """The steps that each further row adds to a start, followed by the operation."""
    costs = []
    for copies, directory in journals.items():
        copy = shutil.copytree(directory, tmp_path / str(copies))
        costs.append(await cost(copy, monkeypatch, operation))
    return (costs[1] - costs[0]) / (LARGE - SMALL)


async def test_a_start_and_all_but_a_delete_cost_the_same_in_a_larger_journal(
    autojump_clock, journals, tmp_path, monkeypatch
):
    async def operation(scene):
        await scene.room.newest_message_id()
        await scene.room.message_ids(10)
        await scene.turn("oldest")
        await scene.room.edit(nunchi.Message(id="oldest", author_id="zoe", text="edited"))
        scene.room.gap("the connection dropped")
        await scene.turn("new")
        scene.action = evolve(RESTART, origin_event_id="again")
        await scene.turn("again")
        assert scene.outcomes == ["sent", "sent"]

    assert await growth(journals, tmp_path, monkeypatch, operation) < 0.5


async def test_deleting_an_old_message_reads_only_the_index_of_later_turns(
    autojump_clock, journals, tmp_path, monkeypatch
):
    async def operation(scene):
        await scene.room.delete("oldest")

    assert await growth(journals, tmp_path, monkeypatch, operation) < 8
