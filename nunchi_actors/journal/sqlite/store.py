"""Every write: the runtime's rows, recovery at the start, and retention."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, Self

from nunchi_actors.contract import TransportBody, TransportReceipt, dump, to_json
from nunchi_actors.errors import JournalError
from nunchi_actors.journal.people import Trace
from nunchi_actors.journal.records import INTERRUPTED_EFFECT, INTERRUPTED_TURN, UNANSWERED
from nunchi_actors.journal.store import (
    AuditRow,
    AuthorizationRow,
    DeleteRow,
    EditRow,
    EffectRow,
    EventRow,
    ForgetRow,
    GapAtRow,
    GapRow,
    GrantRow,
    Index,
    JournalLost,
    MemoRow,
    PinRow,
    Queries,
    ReceiptRow,
    RoomRow,
    Row,
    Said,
    ScrubRow,
    Segment,
    SettingRow,
    TurnRow,
    WithdrawRow,
)
from nunchi_actors.ports import EDITED_SUFFIX
from nunchi_actors.rules.text import storable

from .erasure import erasing_rows, scrub, trace
from .files import (
    JOURNAL_NAME,
    OpenFiles,
    connect_read_only,
    is_in_use,
    locked,
    prepare_directory,
    stored_version,
)
from .index import SqliteIndex, add_segment, add_vectors
from .queries import ORIGIN_IS_DELETED, TABLES_OF_A_TURN, SqliteQueries
from .schema import migrate

_PRAGMAS = """
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY;
"""
# What the reading connection writes is always rolled back, and must need no disk until then.
_READING_PRAGMAS = "PRAGMA cache_spill = OFF; PRAGMA temp_store = MEMORY;"
# Rows go in by the hundred. SQLite gives up the GIL for each statement, and with a busy event
# loop it can take milliseconds to get it back.
_CHUNKS = (256, 64, 16, 4, 3, 2, 1)
_ROOM = "agent = :agent AND room = :room"

# A batch is applied in this order, each statement with all the rows of its kind. `{rows}` stands
# for a list of value tuples, whose fields are in the order of the columns.
_STATEMENTS: tuple[tuple[type[Row], str], ...] = (
    (
        EventRow,
        """INSERT OR IGNORE INTO events (agent, room, scope, id, received_at, document, extras)
        VALUES {rows}""",
    ),
    (
        EditRow,
        f"""UPDATE events SET changed_at = :changed_at, document = :document, extras = :extras
        WHERE {_ROOM} AND scope = :scope AND id = :id AND document IS NOT NULL""",
    ),
    (
        DeleteRow,
        """INSERT INTO events (agent, room, scope, id, received_at) VALUES {rows}
        ON CONFLICT (agent, room, id, scope)
        DO UPDATE SET document = NULL, extras = NULL, changed_at = excluded.received_at""",
    ),
    (
        WithdrawRow,
        f"UPDATE events SET document = NULL WHERE {_ROOM} AND scope = :scope AND id = :id",
    ),
    (
        GapRow,
        f"""UPDATE events SET gap_after = :kind
        WHERE {_ROOM} AND scope = :scope AND id = :after_event_id""",
    ),
    (
        GapAtRow,
        f"""UPDATE events SET gap_after = 'gap' WHERE rowid = (
            SELECT rowid FROM events WHERE {_ROOM} AND scope = :scope AND received_at <= :at
            ORDER BY rowid DESC LIMIT 1
        )""",
    ),
    (AuditRow, "INSERT OR IGNORE INTO audits VALUES {rows}"),
    (
        TurnRow,
        """INSERT INTO turns VALUES {rows} ON CONFLICT (request_id) DO UPDATE
        SET outcome = excluded.outcome, detail = excluded.detail, measures = excluded.measures""",
    ),
    (ReceiptRow, "INSERT OR IGNORE INTO receipts VALUES {rows}"),
    (
        EffectRow,
        """INSERT INTO effects VALUES {rows} ON CONFLICT (request_id) DO UPDATE
        SET status = excluded.status, posted_event_ids = excluded.posted_event_ids""",
    ),
    # The first sets off `forget_reasons`, and the second is for the agent's own post. A turn may
    # start up to an hour before an event that it sees, as it does before its own post. Only the
    # rows that the index cannot rule out are read.
    (
        ScrubRow,
        f"""UPDATE turns SET outcome = outcome
        WHERE {_ROOM} AND started_at >= :received_at - 3600 AND saw_back_to <= :received_at
            AND EXISTS (
                SELECT 1 FROM receipts, json_each(document, '$.body.included_event_ids')
                WHERE receipts.request_id = turns.request_id AND value = :event_id
            )""",
    ),
    (
        ScrubRow,
        f"""UPDATE effects SET action = json_remove(action, '$.text')
        WHERE request_id IN (
            SELECT request_id FROM turns
            WHERE {_ROOM} AND started_at BETWEEN :received_at - 3600 AND :received_at + 3600
        ) AND EXISTS (SELECT 1 FROM json_each(posted_event_ids) WHERE value = :event_id)""",
    ),
    (AuthorizationRow, "INSERT OR IGNORE INTO authorizations VALUES {rows}"),
    (
        GrantRow,
        """INSERT INTO grants VALUES {rows} ON CONFLICT (operation_key, origin_event_id)
        DO UPDATE SET status = excluded.status""",
    ),
    (
        PinRow,
        """INSERT INTO pins VALUES {rows} ON CONFLICT (agent, room, scope)
        DO UPDATE SET pinned_at = excluded.pinned_at, session = excluded.session""",
    ),
    (SettingRow, "INSERT OR REPLACE INTO settings VALUES {rows}"),
    (RoomRow, "INSERT OR REPLACE INTO rooms VALUES {rows}"),
    (MemoRow, "INSERT OR IGNORE INTO memos VALUES {rows}"),
    (MemoRow, f"DELETE FROM memos WHERE id = :id AND {ORIGIN_IS_DELETED}"),
    (
        DeleteRow,
        f"""DELETE FROM memos WHERE {_ROOM} AND scope = :scope AND origin_event_id
        IN (:id, :id || '{EDITED_SUFFIX}', replace(:id, '{EDITED_SUFFIX}', ''))""",
    ),
    (ForgetRow, "DELETE FROM memos WHERE id = :id"),
)


class SqliteStore:
    """Implements `Store`, which documents its methods, with a connection for each thread."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        """Migrate `database`, and settle what an earlier process left open."""
        self.database = database
        self.name = name
        self._reader = database  # Until `open` gives it its own. One in memory can have no other.
        self._path: Path | None = None
        self._idle: list[tuple[sqlite3.Connection, SqliteIndex]] = []  # Each serves one search.
        self._files = OpenFiles()
        self._held = ExitStack()
        self._holds_deleted_text = False
        self._is_held_by_reader = False
        database.executescript(_PRAGMAS)
        migrate(database)
        recover(database)

    @classmethod
    def open(cls, directory: Path) -> Self:
        """Lock a state directory and open its journal, creating both if need be."""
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
                store._reader = connect(path)
                held.callback(store._reader.close)
                store._reader.executescript(_READING_PRAGMAS)
                store._path = path.absolute()
                store._files = OpenFiles.of(directory)
                store._held = held.pop_all()
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot open the journal {path}: {_cause_of(error)}") from None
        return store

    def write(self, rows: Sequence[Row]) -> None:
        with self._transaction():
            kinds = _apply(self.database, rows)
            self._holds_deleted_text |= not kinds.isdisjoint((DeleteRow, EditRow, ForgetRow))
        if EffectRow in kinds:  # A commit can be slow, and an effect may follow this one.
            self._check_files()

    @contextmanager
    def reading(self, unstored: Sequence[Row] = ()) -> Iterator[Queries]:
        try:
            try:
                _apply(self._reader, unstored)
            except sqlite3.Error:
                self._reader.rollback()
            if not self._reader.in_transaction:
                self._reader.execute("BEGIN")
            yield SqliteQueries(self._reader)
        except sqlite3.Error as error:
            raise self._failure("read", error) from None
        finally:
            with suppress(sqlite3.Error):
                self._reader.rollback()

    @contextmanager
    def searching(self, check_cancelled: Callable[[], None]) -> Iterator[Index]:
        try:
            try:
                database, index = self._idle.pop()
            except IndexError:
                database = connect_read_only(self._path) if self._path else self.database
                index = SqliteIndex(database)
            index.check_cancelled = check_cancelled
            try:
                database.execute("BEGIN")
                yield index
            finally:
                database.rollback()
                self._idle.append((database, index))
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise self._failure("search", error) from None

    def add_segment(self, segment: Segment) -> None:
        with self._transaction():
            self.database.execute("BEGIN IMMEDIATE")
            add_segment(self.database, segment)

    def add_vectors(self, model: str, vectors: dict[Said, bytes]) -> None:
        with self._transaction():
            self.database.execute("BEGIN IMMEDIATE")
            add_vectors(self.database, model, vectors)

    def expire_pins(self, cutoff: float) -> list[tuple[str, str | None]]:
        old = "FROM pins WHERE pinned_at < ?"
        with self._transaction():
            query = f"SELECT agent, json_extract(session, '$[0]') {old}"
            expired = self.database.execute(query, (cutoff,)).fetchall()
            if expired:
                self.database.execute(f"DELETE {old}", (cutoff,))
        return expired

    def prune(self, cutoff: float, now: float, at_most: int) -> bool:
        def oldest(table: str, time: str) -> str:
            # Rows from a clock that was ahead would otherwise hold up all that came after them.
            front = f"SELECT rowid FROM {table} WHERE {time} < :now + 86400 ORDER BY rowid"
            return f"{table} WHERE rowid IN ({front} LIMIT {at_most}) AND {time} < :cutoff"

        def delete(rows: str) -> int:
            times = {"cutoff": cutoff, "now": now}
            return self.database.execute(f"DELETE FROM {rows}", times).rowcount

        turns = (
            oldest("turns", "started_at") + " AND outcome IS NOT NULL"
            " AND (outcome != 'awaiting-approval' OR started_at < :cutoff - 86400)"
        )
        # A grant can be replayed for as long as its origin event can be cited.
        grants = (
            oldest("grants", "consumed_at") + " AND NOT EXISTS (SELECT 1 FROM events"
            " WHERE (agent, room, id) = (grants.agent, grants.room, grants.origin_event_id))"
        )
        with self._transaction():
            self.database.execute("BEGIN IMMEDIATE")
            changes = self.database.total_changes
            for table in TABLES_OF_A_TURN:
                delete(f"{table} WHERE request_id IN (SELECT request_id FROM {turns})")
            delete("memos WHERE kind = 'quiet' AND due_at < :now")
            old = (turns, oldest("events", "received_at"), oldest("audits", "at"), grants)
            has_pruned = sum(map(delete, old)) > 0
            self._holds_deleted_text |= self.database.total_changes > changes
            return has_pruned

    def trace(self, id: str) -> Trace:
        with self._transaction():
            return trace(self.database, id)

    def erase(self, found: Trace, at: float) -> None:
        if found.is_stored:
            with self._transaction():
                self.database.execute("BEGIN IMMEDIATE")
                scrub(self.database, found)
                _apply(self.database, list(erasing_rows(self.database, found, at)))
                self._holds_deleted_text = True

    def compact(self) -> None:
        # `secure_delete` misses the copies that a row leaves behind when it moves between pages.
        # The index relies on row ids, which VACUUM keeps in a table that has an index.
        with self._transaction():
            try:
                self.database.executescript(
                    "PRAGMA busy_timeout = 5000; PRAGMA temp_store = FILE; VACUUM"
                )
                self._is_held_by_reader = False
                self._empty_the_log()
            finally:
                self.database.executescript("PRAGMA busy_timeout = 20; PRAGMA temp_store = MEMORY")
        if self._is_held_by_reader:
            raise JournalError(
                f"another program is reading the journal {self.name}, so erased text is still in"
                " its files. Close that program, and repeat this"
            )

    def close(self) -> None:
        for database, index in self._idle:
            index.close()
            database.close()
        if JOURNAL_NAME in self._files.changed():
            # SQLite would leave the log behind, and later apply it to whatever has that name.
            with suppress(sqlite3.Error):
                self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._held.close()

    def commit(self) -> None:
        """Make the open transaction durable, and then clear deleted text out of the log."""
        if self.database.in_transaction:
            self.database.execute("COMMIT")
        if self._holds_deleted_text:
            with suppress(sqlite3.Error):  # A reader can hold it up. The next commit tries again.
                self._empty_the_log()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Commit whatever the block begins, or roll it back and raise `JournalError`."""
        self._check_files()
        try:
            yield
            self.commit()
        except sqlite3.Error as error:
            raise self._failure("write", error) from None
        finally:
            with suppress(sqlite3.Error):
                self.database.rollback()

    def _check_files(self) -> None:
        if names := self._files.changed():
            raise JournalLost(
                f"the journal {self.name} is no longer this runtime's:"
                f" {', '.join(names)} {'was' if len(names) == 1 else 'were'}"
                " deleted, moved or replaced while it ran"
            )

    def _empty_the_log(self) -> None:
        """Truncating waits for readers, so after one has outlasted that, see if it has gone."""
        if self._is_held_by_reader:
            _, frames, copied = self.database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            if copied < frames:
                return
        busy, *_ = self.database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        self._holds_deleted_text = self._is_held_by_reader = bool(busy)

    def _failure(self, verb: str, error: Exception) -> JournalError:
        return JournalError(f"cannot {verb} the journal {self.name}: {_cause_of(error)}")


def connect(path: Path | str) -> sqlite3.Connection:
    """Open a connection that any one thread may use, and that begins no transaction by itself."""
    return sqlite3.connect(path, timeout=0.02, isolation_level=None, check_same_thread=False)


def keep_vectors(directory: Path, model: str, vectors: dict[Said, bytes]) -> None:
    """Save a later search the work, if no runtime is running and the journal can take them."""
    with suppress(sqlite3.Error):
        if not is_in_use(directory):
            with closing(connect(directory / JOURNAL_NAME)) as database, database:
                database.executescript("PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
                add_vectors(database, model, vectors)


def recover(database: sqlite3.Connection) -> None:
    """End what an earlier process left open. Nothing is replayed, and no turn revives."""
    database.execute("BEGIN IMMEDIATE")
    open_effects = database.execute("SELECT request_id FROM effects WHERE status IS NULL")
    for (request_id,) in open_effects.fetchall():
        body = TransportBody(delivery="unknown", detail=INTERRUPTED_EFFECT)
        receipt = to_json(dump(TransportReceipt(request_id=request_id, body=body)))
        _apply(database, [ReceiptRow(request_id, "transport", receipt)])
        database.execute(
            "UPDATE turns SET outcome = 'unknown', detail = ? WHERE request_id = ?",
            (INTERRUPTED_EFFECT, request_id),
        )
    database.execute("UPDATE effects SET status = 'unknown' WHERE status IS NULL")
    cancel = "UPDATE turns SET outcome = 'cancelled', detail = ?"
    database.execute(f"{cancel} WHERE outcome IS NULL", (INTERRUPTED_TURN,))
    database.execute(f"{cancel} WHERE outcome = 'awaiting-approval'", (UNANSWERED,))
    database.execute("COMMIT")


def _apply(database: sqlite3.Connection, rows: Sequence[Row]) -> set[type[Row]]:
    """Add rows to the open transaction, beginning one if need be. Returns their kinds."""
    grouped: dict[type[Row], list[Any]] = defaultdict(list)
    for row in rows:
        grouped[type(row)].append(row)
    if turns := grouped.get(TurnRow):  # Each row holds the whole turn, so its last will do.
        grouped[TurnRow] = list({turn.request_id: turn for turn in turns}.values())
    if memos := grouped.get(MemoRow):  # A model wrote the text.
        grouped[MemoRow] = [memo._replace(text=storable(memo.text)) for memo in memos]
        last = {row.id: row for row in rows if isinstance(row, (MemoRow, ForgetRow))}
        grouped[ForgetRow] = [row for row in last.values() if isinstance(row, ForgetRow)]
    if grouped and not database.in_transaction:
        database.execute("BEGIN IMMEDIATE")
    for kind, statement in _STATEMENTS:
        if kind in grouped:
            _execute(database, statement, grouped[kind])
    return set(grouped)


def _execute(database: sqlite3.Connection, statement: str, rows: list[Row]) -> None:
    if "{rows}" not in statement:
        database.executemany(statement, (row._asdict() for row in rows))
        return
    done = 0
    for count in _CHUNKS:
        while len(rows) - done >= count:
            values = list(chain.from_iterable(rows[done : done + count]))
            database.execute(_for_rows(statement, count, len(rows[0])), values)
            done += count


@cache
def _for_rows(statement: str, rows: int, columns: int) -> str:
    return statement.format(rows=",".join([f"({','.join('?' * columns)})"] * rows))


def _cause_of(error: Exception) -> str:
    if getattr(error, "sqlite_errorname", "").startswith("SQLITE_IOERR"):
        return f"{error} (the disk may be full or failing, or a file size limit was reached)"
    return str(error)
