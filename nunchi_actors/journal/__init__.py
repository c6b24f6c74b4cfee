"""The durable record of events, turns, receipts, authorization records and session pins.

Rooms write through `RoomLog` to the `Journal`, which commits rows in groups to a `Store`.
Commands read through `Reader`. The `sqlite` package is the store, and holds all the SQL.
"""

from .reader import Reader, open_reader
from .records import (
    UNANSWERED,
    Audit,
    Explanation,
    NoJournal,
    Outcome,
    StoredEvent,
    TurnRecord,
    TurnStory,
    Verification,
)
from .room_log import Clock, Pin, RoomLog, detail_of
from .store import (
    AuthorizationRow,
    EffectRow,
    GrantRow,
    PinRow,
    Queries,
    ReceiptRow,
    Row,
    Store,
    TurnRow,
)
from .writer import Journal

__all__ = [
    "UNANSWERED",
    "Audit",
    "AuthorizationRow",
    "Clock",
    "EffectRow",
    "Explanation",
    "GrantRow",
    "Journal",
    "NoJournal",
    "Outcome",
    "Pin",
    "PinRow",
    "Queries",
    "Reader",
    "ReceiptRow",
    "RoomLog",
    "Row",
    "Store",
    "StoredEvent",
    "TurnRecord",
    "TurnRow",
    "TurnStory",
    "Verification",
    "detail_of",
    "open_reader",
]
