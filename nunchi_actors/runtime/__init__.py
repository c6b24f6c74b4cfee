"""The Python API: a runtime, and handles for its rooms."""

from .opening import assemble_runtime, open_runtime
from .runtime import Runtime
from .statistics import RoomStatistics, Statistics, TransportStatistics

__all__ = [
    "RoomStatistics",
    "Runtime",
    "Statistics",
    "TransportStatistics",
    "assemble_runtime",
    "open_runtime",
]
