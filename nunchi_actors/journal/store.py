"""The SQLite connection that writes. Synchronous, and used by one thread at a time."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Self

from nunchi_actors.errors import JournalError

from .files import JOURNAL_NAME, locked, prepare_directory, stored_version
from .schema import APPLICATION_ID, MIGRATIONS
from .statements import Row, Write, numbered
from .upkeep import recover

# Rows go in by the hundred. SQLite gives up the GIL for each statement, and with a busy event
# loop it can take milliseconds to get it back.
_CHUNKS = (256, 64, 16, 4, 3, 2, 1)
_ORDER = tuple(Write)
_PRAGMAS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY;
"""


class Store:
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        """Migrate `database`, and settle what an earlier process left open."""
        self.database = database
        self.name = name
        self._held = ExitStack()
        self._holds_deleted_text = False
        self._is_held_by_reader = False
        database.executescript(_PRAGMAS)
        version = database.execute("PRAGMA user_version").fetchone()[0]
        for number, migration in enumerate(MIGRATIONS[version:], start=version + 1):
            database.executescript(
                f"BEGIN; {migration}; PRAGMA user_version = {number};"
                f"PRAGMA application_id = {APPLICATION_ID}; COMMIT;"
            )
        recover(database)

    @classmethod
    def open(cls, directory: Path) -> Self:
        path = directory / JOURNAL_NAME
        try:
            with ExitStack() as held:
                prepare_directory(directory)
                held.enter_context(locked(directory))
                if stored_version(path) == 0:
                    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
                database = connect(path)
                held.callback(database.close)
                store = cls(database, str(path))
                store._held = held.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot open the journal {path}: {cause_of(error)}") from None
        return store

    def apply(self, writes: Sequence[tuple[Write, Row]]) -> None:
        """Add to the open transaction. Reads see it at once; `commit` makes it durable."""
        grouped: dict[Write, list[Row]] = defaultdict(list)
        for statement, row in writes:
            grouped[statement].append(row)
        if turns := grouped.get(Write.TURN):  # Each row holds the whole turn, so its last will do.
            grouped[Write.TURN] = list({row[0]: row for row in turns}.values())
        if grouped and not self.database.in_transaction:
            self.database.execute("BEGIN IMMEDIATE")
        for statement in _ORDER:
            if rows := grouped.get(statement):
                self._execute(statement, rows)
        self._holds_deleted_text |= Write.DELETE in grouped

    def commit(self) -> None:
        if self.database.in_transaction:
            self.database.execute("COMMIT")
        if self._holds_deleted_text:
            with suppress(sqlite3.Error):  # A reader can hold it up. The next commit tries again.
                self._empty_the_log()

    def roll_back(self) -> None:
        with suppress(sqlite3.Error):
            self.database.rollback()

    def close(self) -> None:
        self._held.close()

    def _empty_the_log(self) -> None:
        """It waits for readers, so after one has outlasted that, first see whether it has gone."""
        if self._is_held_by_reader:
            _, frames, copied = self.database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if copied < frames:
                return
        busy, *_ = self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        self._holds_deleted_text = self._is_held_by_reader = bool(busy)

    def _execute(self, statement: Write, rows: list[Row]) -> None:
        if "{rows}" not in statement:
            self.database.executemany(statement, map(numbered, rows))
            return
        done = 0
        for count in _CHUNKS:
            while len(rows) - done >= count:
                values = list(chain.from_iterable(rows[done : done + count]))
                self.database.execute(_sql(statement, count, len(rows[0])), values)
                done += count


def connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=0.02, isolation_level=None, check_same_thread=False)


def cause_of(error: Exception) -> str:
    if getattr(error, "sqlite_errorname", "").startswith("SQLITE_IOERR"):
        return f"{error} (the disk may be full or failing, or a file size limit was reached)"
    return str(error)


@cache
def _sql(statement: Write, rows: int, columns: int) -> str:
    return statement.format(rows=",".join([f"({','.join('?' * columns)})"] * rows))
