"""The line protocol, apart from whatever carries it: parsing, ids, and fan-out to the agents."""

from .decoding import MAX_LINE_BYTES, Line, LineSplitter
from .hub import Hub, Seat
from .protocol import (
    DEFAULT_ROOM,
    MAX_DEPTH,
    BadLine,
    Delete,
    Edit,
    Incoming,
    Observe,
    Stop,
    parse_line,
    post_line,
)

__all__ = [
    "DEFAULT_ROOM",
    "MAX_DEPTH",
    "MAX_LINE_BYTES",
    "BadLine",
    "Delete",
    "Edit",
    "Hub",
    "Incoming",
    "Line",
    "LineSplitter",
    "Observe",
    "Seat",
    "Stop",
    "parse_line",
    "post_line",
]
