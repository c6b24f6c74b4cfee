"""Checking a journal against the V2 contract, and its tables against each other."""

import json
import sqlite3
from collections.abc import Iterator
from itertools import islice
from typing import Any

from nunchi_actors.contract import ContractError, Event, check, structure

from .records import TURN_COLUMNS, Verification, turn_record

_MAX_PROBLEMS = 100
_TABLES = ("events", "turns", "receipts", "effects", "authorizations")
_DELIVERIES = ("sent", "failed", "unavailable", "unknown")
_HANDED_OVER = "handed over"
# How many receipts a turn with each outcome may have.
_STAGES: dict[str | None, tuple[int, ...]] = {
    None: (1, 2, 3),
    "suppressed": (2,),
    "limited": (1, 2),
    "silent": (3,),
    "denied": (3,),
    _HANDED_OVER: (3,),
    "awaiting-approval": (3,),
    "cancelled": (1, 2, 3),
    "timed-out": (1, 2, 3),
    "error": (1, 2, 3),
    **dict.fromkeys(_DELIVERIES, (4,)),
}


def verify(database: sqlite3.Connection) -> Verification:
    problems = tuple(islice(_problems(database), _MAX_PROBLEMS))
    counts = {t: database.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in _TABLES}
    return Verification(counts=counts, problems=problems)


def _problems(database: sqlite3.Connection) -> Iterator[str]:
    for (verdict,) in database.execute("PRAGMA integrity_check").fetchall():
        if verdict != "ok":
            yield f"the database is damaged: {verdict}"
    for table in ("receipts", "effects", "authorizations"):
        orphans = f"SELECT request_id FROM {table} EXCEPT SELECT request_id FROM turns"
        for (request_id,) in database.execute(orphans):
            yield f"request {request_id}: it has {table} but no turn"
    for row in database.execute(f"SELECT {TURN_COLUMNS} FROM turns ORDER BY rowid"):
        try:
            outcome = _HANDED_OVER if turn_record(row).handed_over else row[5]
            yield from (f"request {row[0]}: {p}" for p in _turn_problems(database, row[0], outcome))
        except ContractError as error:
            yield str(error) if row[0] in str(error) else f"request {row[0]}: {error}"
        except (ValueError, TypeError) as error:
            yield f"request {row[0]}: a row cannot be read: {error}"
    for id, document in database.execute("SELECT id, document FROM events WHERE document NOTNULL"):
        try:
            if structure(json.loads(document), Event).id != id:
                yield f"event {id}: its document has another id"
        except ValueError as error:
            yield f"event {id}: {error}"


def _turn_problems(
    database: sqlite3.Connection, request_id: str, outcome: str | None
) -> Iterator[str]:
    def column(name: str, table: str) -> list[Any]:
        query = f"SELECT {name} FROM {table} WHERE request_id = ? ORDER BY rowid"
        return [row[0] for row in database.execute(query, (request_id,))]

    receipts = [json.loads(text) for text in column("document", "receipts")]
    records = [json.loads(text) for text in column("document", "authorizations")]
    check(
        [{"schema": "attention-receipt", "document": receipt} for receipt in receipts]
        + [{"schema": "privileged-action-authorization", "document": r} for r in records]
    )
    if any(document["request_id"] != request_id for document in receipts + records):
        yield "it holds a document of another request"
    if len(receipts) not in _STAGES.get(outcome, ()):
        yield f"a turn that ended as {outcome} cannot have {len(receipts)} receipts"
    delivery = receipts[3]["body"]["delivery"] if len(receipts) == 4 else None
    statuses = column("status", "effects")
    status = statuses[0] if statuses and statuses[0] != "aborted" else None
    if delivery != status:
        yield f"its transport receipt says {delivery}, and its intent {status}"
    if delivery and delivery != outcome:
        yield f"its transport receipt says {delivery}, and its outcome {outcome}"
    if statuses and len(receipts) < 3:
        yield "it has an intent but no participant-host receipt"
    if len(receipts) >= 3 and (receipts[2]["body"]["outcome"] == "silent") != (outcome == "silent"):
        yield f"its participant-host receipt does not fit the outcome {outcome}"
    if delivery and records and not any(record.get("outcome") == "ALLOW" for record in records):
        yield "a privileged effect was performed without an ALLOW"
