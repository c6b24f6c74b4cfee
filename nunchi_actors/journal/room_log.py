"""The journal as one agent in one room uses it."""

import json
import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any

from attrs import asdict, frozen

from nunchi_actors.contract import Actor, Event, dump, structure, to_json
from nunchi_actors.ports import EDITED_SUFFIX, Attachment, Session
from nunchi_actors.rules.entries import UNKNOWN, Entry, Member, make_entry
from nunchi_actors.rules.guard import Consumed
from nunchi_actors.rules.text import shorten, storable
from nunchi_actors.rules.window import GapKind

from .records import TURN_COLUMNS, TurnRecord, turn_record
from .statements import Row, Write, numbered
from .writer import Journal

MAX_DETAIL_CHARACTERS = 2000
_LISTED_IDS = 2000
_SEAT = "agent = :1 AND room = :2 AND scope = :3"
_ROOM = "agent = :1 AND room = :2"  # In any scope.
_LISTED = "IN (SELECT value FROM json_each(:4))"


@frozen
class Clock:
    """The two things that differ from run to run. A simulation supplies its own."""

    now: Callable[[], float]  # Unix seconds.
    new_id: Callable[[], str]


@frozen
class Pin:
    session: Session
    pinned_at: float  # No later than the first snapshot that its last turn was shown.


@frozen
class History:
    # The newest events, oldest first, with the gap after each. A deleted one is None.
    entries: list[tuple[Entry | None, GapKind | None]]
    is_all: bool
    other_ids: list[str] | None  # Of older and deleted events, unless there are too many to list.


@frozen
class RoomLog:
    journal: Journal
    clock: Clock
    agent: str
    room: str
    scope: str = ""

    def add_event(self, entry: Entry, document: str) -> None:
        row = self._row(entry.event.id, entry.received_at, document, _extras(entry))
        self.journal.write((Write.EVENT, row), characters=len(document))

    def edit_event(self, entry: Entry, document: str) -> None:
        row = self._row(entry.event.id, self.clock.now(), document, _extras(entry))
        self.journal.write((Write.EDIT, row), characters=len(document))

    def delete_event(self, event_id: str, received_at: float | None) -> None:
        self.journal.write((Write.DELETE, self._row(event_id, self.clock.now())))
        if received_at is not None:
            row = (self.agent, self.room, event_id, received_at)
            self.journal.write((Write.SCRUB_REASONS, row), (Write.SCRUB_POST, row))

    def withdraw_event(self, event_id: str) -> None:
        self.journal.write((Write.WITHDRAW, self._row(event_id)))

    def mark_gap(self, after_event_id: str, kind: GapKind) -> None:
        self.journal.write((Write.GAP, self._row(after_event_id, kind)))

    def turned_away(self, reason: str) -> None:
        """A delivery was refused while the room had no actors. It wakes to a gap."""
        if not self.journal.is_stuck:
            self.journal.write((Write.GAP_SINCE, self._row(self.clock.now())))
            self.audit("refused", reason)

    def audit(
        self,
        kind: str,
        detail: str = "",
        *,
        event_id: str | None = None,
        request_id: str | None = None,
        is_bounded: bool = False,
    ) -> None:
        if self.journal.is_stuck and not is_bounded:
            return  # Anyone can cause audits, so they must not grow a backlog that cannot drain.
        about = (detail_of(self.room), event_id and detail_of(event_id), request_id)
        row = (self.clock.new_id(), self.clock.now(), self.agent, *about)
        self.journal.write((Write.AUDIT, (*row, detail_of(kind), detail_of(detail))))

    def pin(self, pin: Pin | None) -> None:
        pinned_at, stored = self.clock.now(), None
        if pin:
            session = (pin.session.id, pin.session.fingerprint, sorted(pin.session.shown_event_ids))
            pinned_at, stored = pin.pinned_at, storable(to_json(session))
        self.journal.write((Write.PIN, (self.agent, self.room, pinned_at, stored, self.scope)))

    async def history(self, count: int, max_bytes: int) -> History:
        def query(database: sqlite3.Connection) -> tuple[list[Any], list[str]]:
            rows: list[Any] = []
            size, seat = 0, numbered(self._row())
            columns = "document, extras, received_at, gap_after, id"
            newest = f"FROM events WHERE {_SEAT} ORDER BY rowid DESC"
            with closing(database.execute(f"SELECT {columns} {newest}", seat)) as cursor:
                for row in cursor:
                    if len(rows) >= count or size >= max_bytes:
                        older = f"SELECT id {newest} LIMIT {_LISTED_IDS + 1} OFFSET {len(rows)}"
                        listed = f"SELECT json_group_array(id) FROM ({older})"
                        return rows, json.loads(database.execute(listed, seat).fetchone()[0])
                    rows.append(row)
                    size += len(row[0] or "")
            return rows, []

        rows, older_ids = await self.journal.read(query)
        entries = [(_entry(*row[:3]) if row[0] else None, row[3]) for row in reversed(rows)]
        other_ids = [*older_ids, *(row[4] for row in rows if not row[0])]
        return History(entries, not older_ids, None if len(older_ids) > _LISTED_IDS else other_ids)

    async def known_ids(self, event_ids: Sequence[str]) -> set[str]:
        query = f"SELECT json_group_array(id) FROM events WHERE {_SEAT} AND id {_LISTED}"
        return set(json.loads((await self._rows(query, to_json(event_ids)))[0][0]))

    async def stored(self, event_ids: Collection[str]) -> dict[str, Entry | None]:
        """The entries with these ids. A deleted one is None, and an unknown one is left out."""
        query = (
            f"SELECT id, document, extras, received_at FROM events WHERE {_SEAT} AND id {_LISTED}"
        )
        rows = await self._rows(query, to_json(list(event_ids)))
        return {row[0]: _entry(*row[1:]) if row[1] else None for row in rows}

    async def message_ids(self, count: int, not_by: str) -> list[str]:
        """Newest first, without the events that edits derived."""
        query = (
            f"SELECT id FROM events WHERE {_SEAT} AND json_extract(document, '$.type') = 'message'"
            " AND id NOT LIKE '%' || :4 AND json_extract(document, '$.author_id') != :5"
            " ORDER BY rowid DESC LIMIT :6"
        )
        return [id for (id,) in await self._rows(query, EDITED_SUFFIX, not_by, max(0, count))]

    async def turns_since(self, seconds: float) -> list[TurnRecord]:
        query = (
            f"SELECT {TURN_COLUMNS} FROM turns WHERE {_ROOM} AND started_at >= :4"
            " AND outcome IS NOT NULL AND outcome != 'limited' ORDER BY started_at DESC LIMIT 10000"
        )
        return [turn_record(row) for row in reversed(await self._rows(query, seconds))]

    async def pinned(self) -> Pin | None:
        query = f"SELECT session, pinned_at FROM pins WHERE {_SEAT} AND session IS NOT NULL"
        for session, pinned_at in await self._rows(query):
            session_id, fingerprint, shown = json.loads(session)
            return Pin(Session(session_id, fingerprint, frozenset(shown)), pinned_at)
        return None

    async def changed(self, event_ids: Collection[str], since: float) -> dict[str, bool]:
        """Which of these events were edited since then (False), or are deleted (True)."""
        query = (
            f"SELECT id, document IS NULL FROM events WHERE {_SEAT} AND id {_LISTED}"
            " AND changed_at IS NOT NULL AND (changed_at >= :5 OR document IS NULL)"
        )
        return dict(await self._rows(query, to_json(list(event_ids)), since))

    async def grants(self, operation_key: str) -> list[Consumed]:
        """The earlier uses of exactly this operation, newest first."""
        query = (
            f"SELECT origin_event_id, status, idempotency_key FROM grants WHERE {_ROOM}"
            " AND operation_key = :4 ORDER BY rowid DESC"
        )
        return [Consumed(*row) for row in await self._rows(query, operation_key)]

    async def _rows(self, query: str, *values: str | float) -> list[Any]:
        row = numbered(self._row(*values))
        return await self.journal.read(lambda database: database.execute(query, row).fetchall())

    def _row(self, *values: str | float | None) -> Row:
        return (self.agent, self.room, self.scope, *values)


def detail_of(text: object) -> str:
    return storable(shorten(str(text), MAX_DETAIL_CHARACTERS))


def _extras(entry: Entry) -> str | None:
    if entry.attested and not entry.attachments:
        return _actors_only(entry.cast)
    attachments = [asdict(attachment) for attachment in entry.attachments]
    extras = {"actors": _actors(entry.cast), "attested": entry.attested, "attachments": attachments}
    return storable(to_json(extras))


@lru_cache(maxsize=1024)
def _actors_only(cast: tuple[Member, ...]) -> str | None:
    actors = _actors(cast)
    return to_json({"actors": actors}) if actors else None


def _actors(cast: tuple[Member, ...]) -> dict[str, Any]:
    return {member.id: dump(member.actor) for member in cast if member.actor != UNKNOWN}


def _entry(document: str, extras: str | None, received_at: float) -> Entry:
    beside = json.loads(extras or "{}")
    return make_entry(
        structure(json.loads(document), Event),
        {actor_id: Actor(**actor) for actor_id, actor in beside.get("actors", {}).items()},
        received_at,
        [Attachment(**attachment) for attachment in beside.get("attachments", ())],
        beside.get("attested", True),
    )[0]
