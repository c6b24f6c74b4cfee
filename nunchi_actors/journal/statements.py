"""Every write that the running process makes.

A batch is applied one statement at a time, in the order below, with all of that statement's rows.
Each is idempotent, because a batch whose commit was uncertain is written again.
"""

from enum import StrEnum

_THE_EVENT = "agent = :1 AND room = :2 AND scope = :3 AND id = :4"


class Write(StrEnum):
    """`{rows}` stands for a list of value tuples."""

    EVENT = """
        INSERT OR IGNORE INTO events (agent, room, scope, id, received_at, document, extras)
        VALUES {rows}
    """
    EDIT = f"""
        UPDATE events SET changed_at = :5, document = :6, extras = :7
        WHERE {_THE_EVENT} AND document IS NOT NULL
    """
    DELETE = """
        INSERT INTO events (agent, room, scope, id, received_at) VALUES {rows}
        ON CONFLICT (agent, room, id, scope)
        DO UPDATE SET document = NULL, extras = NULL, changed_at = excluded.received_at
    """
    WITHDRAW = f"UPDATE events SET document = NULL WHERE {_THE_EVENT}"
    GAP = f"UPDATE events SET gap_after = :5 WHERE {_THE_EVENT}"
    GAP_SINCE = """
        UPDATE events SET gap_after = 'gap' WHERE rowid = (
            SELECT rowid FROM events
            WHERE agent = :1 AND room = :2 AND scope = :3 AND received_at <= :4
            ORDER BY rowid DESC LIMIT 1
        )
    """
    AUDIT = "INSERT OR IGNORE INTO audits VALUES {rows}"
    TURN = """
        INSERT INTO turns VALUES {rows} ON CONFLICT (request_id) DO UPDATE
        SET outcome = excluded.outcome, detail = excluded.detail, measures = excluded.measures
    """
    RECEIPT = "INSERT OR IGNORE INTO receipts VALUES {rows}"
    EFFECT = """
        INSERT INTO effects VALUES {rows} ON CONFLICT (request_id) DO UPDATE
        SET status = excluded.status, posted_event_ids = excluded.posted_event_ids
    """
    # After a delete. The first sets off `forget_reasons`; the second is for the agent's own post.
    # :4 is when the event was received. A turn starts up to an hour before that, as it does before
    # its own post. Only the rows that the index cannot rule out are read.
    SCRUB_REASONS = """
        UPDATE turns SET outcome = outcome
        WHERE agent = :1 AND room = :2 AND started_at >= :4 - 3600 AND saw_back_to <= :4
            AND EXISTS (
                SELECT 1 FROM receipts, json_each(document, '$.body.included_event_ids')
                WHERE receipts.request_id = turns.request_id AND value = :3
            )
    """
    SCRUB_POST = """
        UPDATE effects SET action = json_remove(action, '$.text')
        WHERE request_id IN (
            SELECT request_id FROM turns
            WHERE agent = :1 AND room = :2 AND started_at BETWEEN :4 - 3600 AND :4 + 3600
        ) AND EXISTS (SELECT 1 FROM json_each(posted_event_ids) WHERE value = :3)
    """
    AUTHORIZATION = "INSERT OR IGNORE INTO authorizations VALUES {rows}"
    GRANT = """
        INSERT INTO grants VALUES {rows} ON CONFLICT (operation_key, origin_event_id)
        DO UPDATE SET status = excluded.status
    """
    PIN = """
        INSERT INTO pins VALUES {rows} ON CONFLICT (agent, room, scope)
        DO UPDATE SET pinned_at = excluded.pinned_at, session = excluded.session
    """
    SETTING = "INSERT OR REPLACE INTO settings VALUES {rows}"


Row = tuple[str | float | None, ...]


def numbered(row: Row) -> dict[str, str | float | None]:
    """Values for `:1`, `:2` and so on. Python 3.12 before 3.12.4 warns about `?1`."""
    return {str(number): value for number, value in enumerate(row, start=1)}
