"""A test kit: scripted parts, gates, and a sweep that injects a fault at every scheduler step.

It needs no test framework. The Discord stand-in is in `nunchi_actors.testing.discord`.
"""

from .authority import ScriptedCapability, permit
from .conformance import TRANSPORT_CHECKS, check_transport
from .deliveries import transport_scenario
from .faults import FAULTS, Fault
from .gates import Gate
from .opening import open_world
from .platforms import Platform
from .runs import Report, Run, Violation
from .scripted import ScriptedAttention, ScriptedParticipant, message, scripted_agent
from .setting import Scenario
from .sweeps import replay, sweep
from .transport import ScriptedTransport
from .world import World

__all__ = [
    "FAULTS",
    "TRANSPORT_CHECKS",
    "Fault",
    "Gate",
    "Platform",
    "Report",
    "Run",
    "Scenario",
    "ScriptedAttention",
    "ScriptedCapability",
    "ScriptedParticipant",
    "ScriptedTransport",
    "Violation",
    "World",
    "check_transport",
    "message",
    "open_world",
    "permit",
    "replay",
    "scripted_agent",
    "sweep",
    "transport_scenario",
]
