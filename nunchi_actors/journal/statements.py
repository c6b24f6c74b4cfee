"""Every write that the running process makes.

A batch is applied one statement at a time, in the order below, with all of that statement's rows.
Each is idempotent, because a batch whose commit was uncertain is written again.
"""

from enum import Enum


class Write(Enum):
    """`{rows}` stands for a list of value tuples."""

    EVENT = """
        INSERT OR IGNORE INTO events (agent, room, id, received_at, document, extras) VALUES {rows}
    """
    EDIT = """
        UPDATE events SET document = ?5, extras = ?6, changed_at = ?4
        WHERE agent = ?1 AND room = ?2 AND id = ?3 AND document IS NOT NULL
    """
    DELETE = """
        INSERT INTO events (agent, room, id, received_at) VALUES {rows}
        ON CONFLICT (agent, room, id)
        DO UPDATE SET document = NULL, extras = NULL, changed_at = excluded.received_at
    """
    WITHDRAW = "UPDATE events SET document = NULL WHERE agent = ? AND room = ? AND id = ?"
    GAP = "UPDATE events SET gap_after = ?4 WHERE agent = ?1 AND room = ?2 AND id = ?3"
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
    SCRUB_REASONS = """
        UPDATE turns SET outcome = outcome
        WHERE agent = ?1 AND room = ?2 AND started_at >= ?4
            AND EXISTS (SELECT 1 FROM json_each(measures, '$.new_event_ids') WHERE value = ?3)
    """
    SCRUB_POST = """
        UPDATE effects SET action = json_remove(action, '$.text')
        WHERE request_id IN (
            SELECT request_id FROM turns WHERE agent = ?1 AND room = ?2 AND started_at >= ?4
        ) AND EXISTS (SELECT 1 FROM json_each(posted_event_ids) WHERE value = ?3)
    """
    AUTHORIZATION = "INSERT OR IGNORE INTO authorizations VALUES {rows}"
    GRANT = """
        INSERT INTO grants VALUES {rows} ON CONFLICT (operation_key, origin_event_id)
        DO UPDATE SET status = excluded.status
    """
    PIN = """
        INSERT INTO pins VALUES {rows} ON CONFLICT (agent, room)
        DO UPDATE SET pinned_at = excluded.pinned_at, session = excluded.session
    """
    SETTING = "INSERT OR REPLACE INTO settings VALUES {rows}"


Row = tuple[str | float | None, ...]
