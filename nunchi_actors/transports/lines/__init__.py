"""The line protocol, apart from whatever carries it: parsing, ids, and fan-out to the agents."""

from .hub import Hub, Seat
from .incoming import DEFAULT_ROOM, BadLine, Delete, Edit, Incoming, Observe, Stop
from .outgoing import post_line
from .parsing import parse_line
from .splitting import MAX_LINE_BYTES

__all__ = [
    "DEFAULT_ROOM",
    "MAX_LINE_BYTES",
    "BadLine",
    "Delete",
    "Edit",
    "Hub",
    "Incoming",
    "Observe",
    "Seat",
    "Stop",
    "parse_line",
    "post_line",
]
