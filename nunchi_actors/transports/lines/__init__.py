"""The line protocol, apart from whatever carries it: parsing, ids, and fan-out to the agents."""

from .hub import Hub, LineSeat
from .protocol import (
    DEFAULT_ROOM,
    BadLine,
    Delete,
    Edit,
    Incoming,
    Observe,
    Stop,
    parse_line,
    post_line,
)
from .splitting import MAX_LINE_BYTES

Seat = LineSeat

__all__ = [
    "DEFAULT_ROOM",
    "MAX_LINE_BYTES",
    "BadLine",
    "Delete",
    "Edit",
    "Hub",
    "Incoming",
    "LineSeat",
    "Observe",
    "Seat",
    "Stop",
    "parse_line",
    "post_line",
]
