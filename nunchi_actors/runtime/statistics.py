"""A frozen picture of a runtime, for operators and tests."""

from attrs import frozen

from nunchi_actors.rules.pauses import Order
from nunchi_actors.supervisors.supervisor import Node


@frozen(kw_only=True)
class TransportStatistics:
    name: str
    connected: bool
    detail: str = ""


@frozen(kw_only=True)
class RoomStatistics:
    agent: str
    room: str
    platform: str
    busy: bool
    paused: bool
    tickets: int  # Queued events, turns, waiting proposals and timers.
    restarts: int


@frozen(kw_only=True)
class Statistics:
    started_at: float
    journal_failure: str | None
    transports: tuple[TransportStatistics, ...]
    rooms: tuple[RoomStatistics, ...]  # The live ones. A dormant room has no tasks and no entry.
    quarantined: tuple[tuple[str, str, str], ...]  # Agent, room and reason.
    pauses: tuple[Order, ...]  # The latest that covers a room decides.
    waiting_approvals: int
    tree: Node
