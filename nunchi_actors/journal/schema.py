"""The journal's tables. A release may append a migration, and never changes an earlier one."""

APPLICATION_ID = 0x4E554E43  # "NUNC"

# Row ids give the order in every table. `user_version` counts the migrations applied.
MIGRATIONS = (
    """
    CREATE TABLE events (
        agent TEXT NOT NULL, room TEXT NOT NULL, id TEXT NOT NULL,
        received_at REAL NOT NULL,
        document TEXT,  -- NULL once deleted. The row stays, so that a redelivery is a duplicate.
        extras TEXT,
        changed_at REAL,
        gap_after TEXT,
        UNIQUE (agent, room, id)
    );
    CREATE INDEX events_by_room ON events (agent, room);

    CREATE TABLE audits (
        id TEXT NOT NULL UNIQUE, at REAL NOT NULL, agent TEXT NOT NULL, room TEXT NOT NULL,
        event_id TEXT, request_id TEXT, kind TEXT NOT NULL, detail TEXT NOT NULL
    );

    CREATE TABLE turns (
        request_id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, room TEXT NOT NULL,
        trigger_event_id TEXT NOT NULL, started_at REAL NOT NULL,
        outcome TEXT,  -- NULL while it runs.
        detail TEXT NOT NULL, measures TEXT NOT NULL
    );
    CREATE INDEX turns_by_room ON turns (agent, room, started_at);
    CREATE INDEX open_turns ON turns (request_id) WHERE outcome IS NULL;

    CREATE TABLE receipts (
        request_id TEXT NOT NULL, stage TEXT NOT NULL, document TEXT NOT NULL,
        UNIQUE (request_id, stage)
    );

    CREATE TABLE effects (
        request_id TEXT NOT NULL UNIQUE, action TEXT NOT NULL,
        status TEXT,  -- NULL between the intent and its result.
        posted_event_ids TEXT
    );
    CREATE INDEX open_effects ON effects (request_id) WHERE status IS NULL;

    CREATE TABLE authorizations (
        request_id TEXT NOT NULL, step TEXT NOT NULL, document TEXT NOT NULL,
        UNIQUE (request_id, step)
    );

    CREATE TABLE grants (
        operation_key TEXT NOT NULL, agent TEXT NOT NULL, room TEXT NOT NULL,
        origin_event_id TEXT NOT NULL, consumed_at REAL NOT NULL, idempotency_key TEXT NOT NULL,
        status TEXT NOT NULL,  -- 'unknown' until the effect has a better result.
        UNIQUE (operation_key, origin_event_id)
    );

    CREATE TABLE pins (
        agent TEXT NOT NULL, room TEXT NOT NULL, pinned_at REAL NOT NULL,
        session TEXT,  -- NULL once the session has ended.
        UNIQUE (agent, room)
    );

    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    """,
)
