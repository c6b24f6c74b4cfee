"""Group commit, when SQLite fails in the middle of it."""

import sqlite3
from contextlib import asynccontextmanager, closing, suppress

import pytest
import trio

from nunchi_actors.errors import JournalError
from nunchi_actors.journal import Write
from nunchi_actors.testing.internals import FallibleJournal
from nunchi_actors.testing.memory import MemoryStore


@asynccontextmanager
async def serving():
    with closing(MemoryStore()) as store:
        journal = FallibleJournal(store)
        async with trio.open_nursery() as nursery:
            await nursery.start(journal.serve)
            yield journal, store
            nursery.cancel_scope.cancel()


def names(database):
    return [name for (name,) in database.execute("SELECT name FROM settings")]


async def test_a_read_that_undoes_the_transaction_loses_no_row(autojump_clock):
    def unlucky(database):
        database.rollback()  # As SQLite does by itself after an I/O error, even in a SELECT.
        raise sqlite3.OperationalError("disk I/O error")

    async with serving() as (journal, _):
        journal.write((Write.SETTING, ("queued", "1")))
        with pytest.raises(JournalError, match="disk I/O error"):
            await journal.read(unlucky)
        await journal.flush()
        assert await journal.read(names) == ["queued"]


async def test_a_read_sees_queued_rows_whose_commit_fails(autojump_clock):
    async def flush():
        with suppress(JournalError):
            await journal.flush()

    async with serving() as (journal, store), trio.open_nursery() as nursery:
        store.fail("commit")
        journal.write((Write.SETTING, ("queued", "1")))
        journal.hang(1)  # So that the flush and the read are taken together.
        nursery.start_soon(flush)
        assert await journal.read(names) == ["queued"]
