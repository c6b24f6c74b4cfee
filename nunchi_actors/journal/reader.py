"""Reading a journal from outside, during a run or after it. It never writes."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from nunchi_actors.errors import JournalError

from .files import JOURNAL_NAME, connect_read_only, is_in_use, stored_version
from .records import (
    TURN_COLUMNS,
    Audit,
    Explanation,
    OpenTurn,
    StoredEvent,
    TurnRecord,
    TurnStory,
    Verification,
    turn_record,
)
from .upkeep import INTERRUPTED_EFFECT, INTERRUPTED_TURN, UNANSWERED
from .verify import verify

_ALL = "1"


class NoJournal(JournalError):
    """Nothing has run in this state directory yet."""


@contextmanager
def open_reader(state_directory: str | PathLike[str]) -> Iterator["Reader"]:
    """One consistent view of the journal. Raises `JournalError`."""
    directory = Path(state_directory)
    path = directory / JOURNAL_NAME
    try:
        if stored_version(path) == 0:
            raise NoJournal(f"there is no journal in {directory}: nothing has run there yet")
        with closing(connect_read_only(path)) as database:
            # Asked on both sides of the view's moment, as a runtime may start or stop meanwhile.
            was_running = is_in_use(directory)
            database.executescript("BEGIN; PRAGMA user_version")
            yield Reader(database, is_running=was_running or is_in_use(directory))
    except (sqlite3.Error, PermissionError, NotADirectoryError, json.JSONDecodeError) as error:
        raise JournalError(f"cannot read the journal {path}: {error}") from None


class Reader:
    def __init__(self, database: sqlite3.Connection, *, is_running: bool) -> None:
        self._database = database
        self._is_running = is_running

    def turns(
        self, *, agent: str | None = None, room: str | None = None, last: int | None = None
    ) -> Iterator[TurnRecord]:
        """The turns that have ended, oldest first."""
        return self._turns(*_selection("turns", agent, room, last))

    def open_turns(self) -> Iterator[OpenTurn]:
        """The turns that are running, in no order."""
        query = """
            SELECT request_id, agent, room, started_at, trigger_event_id,
                (SELECT count(*) FROM receipts WHERE request_id = turns.request_id)
            FROM turns WHERE outcome IS NULL
        """
        rows = self._database.execute(query) if self._is_running else ()
        for request_id, agent, room, started_at, trigger_id, receipts in rows:
            is_acting = self._effect(request_id)[1] == "open"
            yield OpenTurn(
                request_id=request_id,
                agent=agent,
                room=room,
                started_at=started_at,
                stage="effect" if is_acting else "participant" if receipts > 1 else "attention",
                trigger=self._event(agent, room, trigger_id),
            )

    def receipts(self, request_id: str | None = None) -> Iterator[dict[str, Any]]:
        return self._documents("receipts", request_id)

    def authorization(self, request_id: str | None = None) -> Iterator[dict[str, Any]]:
        return self._documents("authorizations", request_id)

    def events(
        self, *, agent: str | None = None, room: str | None = None, last: int | None = None
    ) -> Iterator[StoredEvent]:
        return self._events(*_selection("events", agent, room, last))

    def audits(self) -> Iterator[Audit]:
        return self._audits(_ALL, {})

    def explain(self, id: str) -> Explanation:
        """By request id, approval id or event id."""
        named = {"id": id}
        if turns := list(self._turns("request_id = :id", named)):
            return Explanation(turns=tuple(map(self._story, turns)))
        events = tuple(self._events("id = :id", named))
        audits = tuple(self._audits("event_id = :id", named))
        if events or audits:
            judged = (
                "EXISTS (SELECT 1 FROM json_each(measures, '$.new_event_ids') WHERE value = :id)"
            )
            turns = list(self._turns(f"trigger_event_id = :id OR {judged}", named))
        else:
            approval = "json_extract(document, '$.approval_challenge_id') = :id"
            proposed = f"request_id IN (SELECT request_id FROM authorizations WHERE {approval})"
            turns = list(self._turns(proposed, named))
        return Explanation(turns=tuple(map(self._story, turns)), events=events, audits=audits)

    def verify(self) -> Verification:
        return verify(self._database)

    def _turns(self, where: str, named: dict[str, Any]) -> Iterator[TurnRecord]:
        query = f"SELECT {TURN_COLUMNS} FROM turns WHERE {where} ORDER BY rowid"
        for row in self._database.execute(query, named):
            if row[5] is None:
                if self._is_running:
                    continue
                # The process was killed. Say now what the next start will record.
                status = self._effect(row[0])[1]
                fate = ("unknown", INTERRUPTED_EFFECT) if status == "open" else None
                row = (*row[:5], *(fate or ("cancelled", INTERRUPTED_TURN)), row[7])
            elif row[5] == "awaiting-approval" and not self._is_running:
                row = (*row[:6], UNANSWERED, row[7])
            yield turn_record(row)

    def _effect(self, request_id: str) -> tuple[Any, str | None]:
        query = "SELECT action, coalesce(status, 'open') FROM effects WHERE request_id = ?"
        row = self._database.execute(query, (request_id,)).fetchone()
        return (json.loads(row[0]), row[1]) if row else (None, None)

    def _story(self, turn: TurnRecord) -> TurnStory:
        action, status = self._effect(turn.request_id)
        return TurnStory(
            turn=turn,
            trigger=self._event(turn.agent, turn.room, turn.trigger_event_id),
            action=action,
            effect_status="unknown" if status == "open" else status,
            receipts=tuple(self.receipts(turn.request_id)),
            authorization=tuple(self.authorization(turn.request_id)),
            notes=tuple(self._audits("request_id = :id", {"id": turn.request_id})),
        )

    def _documents(self, table: str, request_id: str | None) -> Iterator[dict[str, Any]]:
        where = _ALL if request_id is None else "request_id = :id"
        query = f"SELECT document FROM {table} WHERE {where} ORDER BY rowid"
        return (json.loads(row[0]) for row in self._database.execute(query, {"id": request_id}))

    def _event(self, agent: str, room: str, id: str) -> StoredEvent | None:
        key = {"agent": agent, "room": room, "id": id}
        return next(self._events("(agent, room, id) = (:agent, :room, :id)", key), None)

    def _events(self, where: str, named: dict[str, Any]) -> Iterator[StoredEvent]:
        query = "SELECT agent, room, id, received_at, document, extras FROM events"
        for agent, room, id, received_at, document, extras in self._database.execute(
            f"{query} WHERE {where} ORDER BY rowid", named
        ):
            yield StoredEvent(
                agent=agent,
                room=room,
                id=id,
                received_at=received_at,
                document=document and json.loads(document),
                actors=json.loads(extras or "{}").get("actors", {}),
            )

    def _audits(self, where: str, named: dict[str, Any]) -> Iterator[Audit]:
        columns = ("at", "agent", "room", "event_id", "request_id", "kind", "detail")
        query = f"SELECT {', '.join(columns)} FROM audits WHERE {where} ORDER BY rowid"
        for row in self._database.execute(query, named):
            yield Audit(**dict(zip(columns, row, strict=True)))


def _selection(
    table: str, agent: str | None, room: str | None, last: int | None
) -> tuple[str, dict[str, Any]]:
    named = {"agent": agent, "room": room}
    where = " AND ".join(f"{key} = :{key}" for key in named if named[key] is not None) or _ALL
    if last is not None:
        where = f"rowid IN (SELECT rowid FROM {table} WHERE {where} ORDER BY 1 DESC LIMIT :last)"
    return where, {**named, "last": last}
