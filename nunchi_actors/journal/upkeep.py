"""Recovery at start, and retention while running."""

import sqlite3

from nunchi_actors.contract import TransportBody, TransportReceipt, dump, to_json

INTERRUPTED_EFFECT = "the process ended between the intent and its result; it was not tried again"
INTERRUPTED_TURN = "the process ended before the commit point"
UNANSWERED = "the room stopped with the proposal unanswered"


def recover(database: sqlite3.Connection) -> None:
    """An intent with no result becomes `unknown`. Nothing is replayed and no turn revives."""
    database.execute("BEGIN IMMEDIATE")
    open_effects = database.execute("SELECT request_id FROM effects WHERE status IS NULL")
    for (request_id,) in open_effects.fetchall():
        body = TransportBody(delivery="unknown", detail=INTERRUPTED_EFFECT)
        receipt = to_json(dump(TransportReceipt(request_id=request_id, body=body)))
        database.execute(
            "INSERT OR IGNORE INTO receipts VALUES (?, 'transport', ?)", (request_id, receipt)
        )
        database.execute(
            "UPDATE turns SET outcome = 'unknown', detail = ? WHERE request_id = ?",
            (INTERRUPTED_EFFECT, request_id),
        )
    database.execute("UPDATE effects SET status = 'unknown' WHERE status IS NULL")
    database.execute(
        "UPDATE turns SET outcome = 'cancelled', detail = ? WHERE outcome IS NULL",
        (INTERRUPTED_TURN,),
    )
    database.execute(
        "UPDATE turns SET detail = ? WHERE outcome = 'awaiting-approval' AND detail != ?",
        (UNANSWERED, UNANSWERED),
    )
    database.execute("COMMIT")


def prune(database: sqlite3.Connection, cutoff: float, now: float, at_most: int) -> bool:
    """Remove some rows from before `cutoff`, oldest first. True if there may be more."""

    def oldest(table: str, time: str) -> str:
        # Rows from a clock that was ahead would otherwise hold up all that came after them.
        front = f"SELECT rowid FROM {table} WHERE {time} < :now + 86400 ORDER BY rowid"
        return f"{table} WHERE rowid IN ({front} LIMIT {at_most}) AND {time} < :cutoff"

    def delete(rows: str) -> int:
        return database.execute(f"DELETE FROM {rows}", {"cutoff": cutoff, "now": now}).rowcount

    if not database.in_transaction:
        database.execute("BEGIN IMMEDIATE")
    turns = (
        oldest("turns", "started_at") + " AND outcome IS NOT NULL"
        " AND (outcome != 'awaiting-approval' OR started_at < :cutoff - 86400)"
    )
    for table in ("receipts", "effects", "authorizations"):
        delete(f"{table} WHERE request_id IN (SELECT request_id FROM {turns})")
    removed = (
        delete(turns) + delete(oldest("events", "received_at")) + delete(oldest("audits", "at"))
    )
    # A grant can be replayed for as long as its origin event can be cited.
    removed += delete(
        oldest("grants", "consumed_at") + " AND NOT EXISTS (SELECT 1 FROM events"
        " WHERE (agent, room, id) = (grants.agent, grants.room, grants.origin_event_id))"
    )
    return removed > 0


def pinned_sessions(database: sqlite3.Connection, agent: str) -> set[str]:
    query = "SELECT json_extract(session, '$[0]') FROM pins WHERE agent = ? AND session NOTNULL"
    return {session_id for (session_id,) in database.execute(query, (agent,))}


def expire_pins(database: sqlite3.Connection, cutoff: float) -> list[tuple[str, str | None]]:
    """Unpin the sessions last used before `cutoff`. Returns the agent and session id of each."""
    query = "DELETE FROM pins WHERE pinned_at < ? RETURNING agent, json_extract(session, '$[0]')"
    return database.execute(query, (cutoff,)).fetchall()
