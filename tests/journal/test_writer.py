"""Group commit and the reads beside it, on the real file and threads, and in memory."""

import math
import resource
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, suppress

import pytest
import trio

from nunchi_actors.errors import JournalError
from nunchi_actors.journal import Journal
from nunchi_actors.journal.sqlite import SqliteStore
from nunchi_actors.journal.store import EventRow, RoomKey, SettingRow
from nunchi_actors.testing.internals import FallibleJournal
from nunchi_actors.testing.memory import MemoryStore
from tests.support.rooms import Scene

OPS = RoomKey("vigil", "ops", "")


@asynccontextmanager
async def serving(journal, store):
    with closing(store):
        async with trio.open_nursery() as nursery:
            await nursery.start(journal.serve)
            yield journal, store
            nursery.cancel_scope.cancel()


def in_memory():
    store = MemoryStore()
    return serving(FallibleJournal(store), store)


def on_disk(directory):
    store = SqliteStore.open(directory)
    return serving(Journal(store), store)


def queued(queries):
    return queries.setting("queued")


async def test_a_read_that_undoes_the_transaction_hides_no_row_from_the_next(autojump_clock):
    def unlucky(queries):
        store.database.rollback()  # As SQLite does by itself after an I/O error, even in a SELECT.
        raise sqlite3.OperationalError("disk I/O error")

    async def fail():
        with pytest.raises(JournalError, match="disk I/O error"):
            await journal.read(unlucky)

    async with in_memory() as (journal, store), trio.open_nursery() as nursery:
        store.fail("commit", times=math.inf)
        journal.write(SettingRow("queued", "1"))
        journal.hang(1)  # So that both reads are taken together.
        nursery.start_soon(fail)
        await trio.sleep(0.5)
        assert await journal.read(queued) == "1"
        store.heal()
        await journal.flush()
        assert await journal.read(queued) == "1"


async def test_a_read_sees_queued_rows_whose_commit_fails(autojump_clock):
    async def flush():
        with suppress(JournalError):
            await journal.flush()

    async with in_memory() as (journal, store), trio.open_nursery() as nursery:
        store.fail("commit")
        journal.write(SettingRow("queued", "1"))
        journal.hang(1)  # So that the flush and the read are taken together.
        nursery.start_soon(flush)
        assert await journal.read(queued) == "1"


@pytest.mark.parametrize("disk", ["has space", "is full", "fills and empties"])
async def test_every_read_sees_all_that_was_queued_before_it(tmp_path, monkeypatch, disk):
    commit, attempts = SqliteStore.commit, []

    def fallible(store):
        attempts.append(None)
        if disk == "is full" or (disk == "fills and empties" and len(attempts) % 3):
            raise sqlite3.OperationalError("database or disk is full")
        commit(store)

    async def count(name):
        for number in range(30):
            id = f"{name}{number}"
            journal.write(SettingRow(name, str(number)), EventRow(*OPS, id, 0, "{}", None))
            known = await journal.read(
                lambda queries, id=id: queries.known_ids(OPS, [id]),
                depends_on=lambda row, id=id: getattr(row, "id", None) == id,
            )
            assert (known, await journal.load_setting(name, None)) == ({id}, number)
            with suppress(JournalError):
                await journal.flush()

    monkeypatch.setattr(SqliteStore, "commit", fallible)
    async with on_disk(tmp_path) as (journal, _), trio.open_nursery() as nursery:
        for name in "abcd":
            nursery.start_soon(count, name)
    with closing(SqliteStore.open(tmp_path)) as store, store.reading() as queries:
        assert disk != "is full" or queries.setting("a") is None


async def test_a_read_that_no_queued_row_could_change_costs_no_commit(autojump_clock):
    async with in_memory() as (journal, store):
        journal.write(SettingRow("other", "1"))
        await journal.read(queued, depends_on=lambda row: row.name == "queued")
        assert store.attempts["commit"] == 0


async def test_a_slow_read_holds_up_no_commit(tmp_path):
    began, may_end = threading.Event(), threading.Event()

    def slow(queries):
        queued(queries)
        began.set()
        may_end.wait()

    async with on_disk(tmp_path) as (journal, _), trio.open_nursery() as nursery:
        nursery.start_soon(journal.read, slow)
        await trio.to_thread.run_sync(began.wait)
        try:
            await journal.save_setting("queued", 1)
        finally:
            may_end.set()
        assert await journal.read(queued) == "1"


@pytest.mark.parametrize("error", [OverflowError, MemoryError, KeyError, sqlite3.DatabaseError])
@pytest.mark.parametrize("call", ["read", "change"])
async def test_whatever_a_query_raises_only_its_caller_fails(tmp_path, call, error):
    def broken(_):
        raise error("the query broke")

    async def fail():
        with pytest.raises(JournalError, match="the query broke"):
            await getattr(journal, call)(broken)

    async def succeed():
        await journal.save_setting("queued", 1)
        assert await journal.read(queued) == "1"

    async with on_disk(tmp_path) as (journal, _):
        async with trio.open_nursery() as nursery:
            for task in (fail, succeed) * 5:
                nursery.start_soon(task)
        assert journal.failure is None


async def test_a_read_that_fails_spares_a_post_on_its_way(tmp_path):
    async with Scene().open(tmp_path) as scene:
        sending, release = scene.hold("send")
        await scene.say("m1")
        await sending.wait()
        with pytest.raises(JournalError, match="too large"):
            await scene.room.message_ids(2**63)
        release.set()
        await scene.room.wait_idle()
        assert "m1" in await scene.room.message_ids(5)
    assert scene.outcomes == ["sent"]


async def test_rows_that_the_kernel_will_not_let_be_written_are_still_read(tmp_path):
    """They outgrow SQLite's cache, so that reading them would need the disk if it could use it."""
    limits, text = resource.getrlimit(resource.RLIMIT_FSIZE), "x" * 4_000_000
    async with on_disk(tmp_path) as (journal, _):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
        try:
            with pytest.raises(JournalError, match="the disk may be full"):
                await journal.save_setting("queued", text)
            assert await journal.load_setting("queued", None) == text
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        await journal.flush()
        assert await journal.load_setting("queued", None) == text
