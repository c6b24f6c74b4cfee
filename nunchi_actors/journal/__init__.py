"""One SQLite database of events, turns, receipts, authorization records and session pins."""

from .reader import NoJournal, Reader, open_reader
from .records import (
    Audit,
    Explanation,
    Outcome,
    StoredEvent,
    TurnRecord,
    TurnStory,
    Verification,
)
from .room_log import Clock, Pin, RoomLog
from .statements import Row, Write
from .store import Store
from .writer import Journal

__all__ = [
    "Audit",
    "Clock",
    "Explanation",
    "Journal",
    "NoJournal",
    "Outcome",
    "Pin",
    "Reader",
    "RoomLog",
    "Row",
    "Store",
    "StoredEvent",
    "TurnRecord",
    "TurnStory",
    "Verification",
    "Write",
    "open_reader",
]
