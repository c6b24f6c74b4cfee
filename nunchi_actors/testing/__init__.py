"""A test kit: scripted parts, gates, and a sweep that injects a fault at every scheduler step.

It needs no test framework. The Discord stand-in is in `nunchi_actors.testing.discord`.
"""

from .authority import ScriptedCapability, permit
from .conformance import TRANSPORT_CHECKS, Platform, check_transport
from .faults import FAULTS, Fault
from .gates import Gate, Stage
from .memory import MemoryStore
from .runs import Run, Scenario, Violation
from .scheduling import seeded
from .scripted import (
    ScriptedAttention,
    ScriptedParticipant,
    ScriptedSessions,
    message,
    scripted_agent,
    spin,
)
from .sweeps import Report, open_world, replay, sweep
from .transport import ScriptedTransport
from .world import World

__all__ = [
    "FAULTS",
    "TRANSPORT_CHECKS",
    "Fault",
    "Gate",
    "MemoryStore",
    "Platform",
    "Report",
    "Run",
    "Scenario",
    "ScriptedAttention",
    "ScriptedCapability",
    "ScriptedParticipant",
    "ScriptedSessions",
    "ScriptedTransport",
    "Stage",
    "Violation",
    "World",
    "check_transport",
    "message",
    "open_world",
    "permit",
    "replay",
    "scripted_agent",
    "seeded",
    "spin",
    "sweep",
]
