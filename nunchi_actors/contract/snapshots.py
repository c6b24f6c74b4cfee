"""The documents that show a room: attention requests, wakes and pages of further context."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen

from .decisions import Advice
from .events import Actor, Event
from .scalars import BESIDE, Budget, Name

WakeSource = Literal["WAKE", "DEFER", "ERROR_FALLBACK", "PREATTENTION_BYPASS"]
Direction = Literal["before", "after", "around"]
Truncation = Literal["events", "bytes", "age"]
RoomKind = Literal["group", "direct", "unknown"]
Visibility = Literal["history-and-live", "live-only", "unavailable", "unknown"]


@frozen(kw_only=True)
class Identity:
    participant_id: Name
    actor_id: Name
    names: tuple[str, ...] | None = None
    role: str | None = None
    description: str | None = None


@frozen(kw_only=True)
class Place:
    """The `room` of a V2 document."""

    platform: Name
    id: Name
    continuity_scope_id: Name
    name: str | None = None
    kind: RoomKind | None = None


@frozen(kw_only=True)
class Coverage:
    max_events: Budget | None = None
    max_bytes: Budget | None = None
    max_age_seconds: Budget | None = None
    has_more_before: bool | None
    has_more_after: bool | None
    has_gaps: bool
    truncated_by: tuple[Truncation, ...]
    continuity: Literal["restart-safe", "session-only", "unknown"]
    has_restart_gap: bool | None
    event_visibility: dict[str, Visibility] | None = None


@frozen(kw_only=True)
class HandleBinding:
    participant_id: Name
    room_id: Name
    continuity_scope_id: Name
    trigger_event_id: Name


@frozen(kw_only=True)
class Handle:
    """A document's `continuation`. We read it and never issue it: `Turn.expand` needs none."""

    handle_id: Name
    bound_to: HandleBinding
    can_fetch_before: bool
    can_fetch_after: bool
    can_fetch_around_event: bool
    max_events_per_fetch: Budget
    max_bytes_per_fetch: Budget
    expires_at: Name | None = None


@frozen(kw_only=True)
class Snapshot:
    """What a request and a wake have in common."""

    request_id: Name
    self: Identity = field(alias="identity")
    room: Place
    actors: dict[Name, Actor]
    events: tuple[Event, ...]
    trigger_event_id: Name
    coverage: Coverage
    continuation: Handle | None = None


@frozen(kw_only=True)
class AttentionRequest(Snapshot):
    """One moment to judge. The last three fields are ours, and `dump` leaves them out."""

    schema_version: Literal[2] = 2
    instructions: str = field(default="", metadata=BESIDE)
    new_event_ids: tuple[str, ...] = field(default=(), metadata=BESIDE)
    facts: Mapping[str, Any] = field(factory=dict, metadata=BESIDE)


@frozen(kw_only=True)
class WakeAttention:
    source: WakeSource
    advice: tuple[Advice, ...] | None = None
    evidence_event_ids: tuple[Name, ...] | None = None


@frozen(kw_only=True)
class Wake(Snapshot):
    attention: WakeAttention


@frozen(kw_only=True)
class Fetch:
    request_id: Name
    handle_id: Name
    direction: Direction
    anchor_event_id: Name | None = None
    cursor: Name | None = None
    max_events: Budget
    max_bytes: Budget


@frozen(kw_only=True)
class Page:
    request_id: Name
    handle_id: Name
    room_id: Name
    continuity_scope_id: Name
    direction: Direction
    anchor_event_id: Name
    actors: dict[Name, Actor]
    events: tuple[Event, ...]
    coverage: Coverage
    next_cursor: Name | None = None
