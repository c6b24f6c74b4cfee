"""What happens in a room, and who takes part.

In all V2 classes, a field whose default is None is optional on the wire. Every other field is
required there, even if Python gives it a default.
"""

from typing import Literal

from attrs import field, frozen

from .scalars import Name


def _as_tuple(ids: list[str] | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(ids) if isinstance(ids, list) else ids


@frozen(kw_only=True)
class Actor:
    display_name: str | None = None
    kind: Literal["human", "bot", "unknown"] | None = None


@frozen(kw_only=True)
class Message:
    id: Name
    type: Literal["message"] = "message"
    author_id: Name
    timestamp: Name | None = None
    text: str
    reply_to_event_id: Name | None = None
    thread_root_event_id: Name | None = None
    mentioned_actor_ids: tuple[Name, ...] = field(default=(), converter=_as_tuple)
    mentions_room: bool = False


@frozen(kw_only=True)
class Reaction:
    id: Name
    type: Literal["reaction"] = "reaction"
    author_id: Name
    timestamp: Name | None = None
    target_event_id: Name
    reaction: Name
    operation: Literal["add", "remove"] = "add"


@frozen(kw_only=True)
class MembershipScope:
    kind: Literal["room", "thread", "space", "unknown"]
    id: Name


@frozen(kw_only=True)
class Membership:
    id: Name
    type: Literal["membership"] = "membership"
    timestamp: Name | None = None
    scope: MembershipScope
    subject_actor_id: Name
    caused_by_actor_id: Name | None = None
    change: Literal["join", "leave"]


Event = Message | Reaction | Membership


def author_of(event: Event) -> str:
    """Whose doing the event is."""
    if isinstance(event, Membership):
        return event.caused_by_actor_id or event.subject_actor_id
    return event.author_id


def actor_ids(event: Event) -> tuple[str, ...]:
    """Every actor that the event refers to."""
    if isinstance(event, Message):
        return (event.author_id, *event.mentioned_actor_ids)
    if isinstance(event, Reaction):
        return (event.author_id,)
    return (event.subject_actor_id, author_of(event))
