"""The Python API: a runtime, and handles for its rooms."""

from .opening import assemble_runtime, open_runtime
from .runtime import RoomStatistics, Runtime, Statistics
from .venue import TransportStatistics
from .watching import Watcher, open_attention

__all__ = [
    "RoomStatistics",
    "Runtime",
    "Statistics",
    "TransportStatistics",
    "Watcher",
    "assemble_runtime",
    "open_attention",
    "open_runtime",
]
