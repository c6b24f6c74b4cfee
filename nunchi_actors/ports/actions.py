"""What an agent can do with its turn. `None` is silence."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import asdict, field, frozen

from nunchi_actors.contract import Resource, dump


@frozen(kw_only=True)
class FollowUp:
    """Asks for a later turn, in which the agent is shown `note`. Give one of the two times."""

    note: str
    after_seconds: float | None = None
    at: str | None = None  # ISO 8601. Without an offset, it is in the agent's time zone.


@frozen(kw_only=True)
class Riders:
    """What a post or a silence may also ask for. It counts only past the commit point."""

    remember: str | None = field(default=None, repr=False)  # A note for later turns.
    follow_up: FollowUp | None = field(default=None, repr=False)
    # For so long, a day at most, only what addresses the agent wakes it in this room.
    quiet_seconds: float | None = field(default=None, repr=False)

    @property
    def has_riders(self) -> bool:
        return (self.remember, self.follow_up, self.quiet_seconds) != (None, None, None)


@frozen
class Say(Riders):
    """Post a message. In each post, `origin_event_id` defaults to the turn's trigger."""

    text: str
    origin_event_id: str | None = field(default=None, kw_only=True)
    kind: Literal["message"] = field(default="message", init=False)


@frozen(kw_only=True)
class Reply(Riders):
    """Post a message that points at another."""

    text: str
    target_event_id: str
    origin_event_id: str | None = None
    kind: Literal["reply"] = field(default="reply", init=False)


@frozen(kw_only=True)
class React(Riders):
    """Add a reaction to a message, or take one back."""

    target_event_id: str
    reaction: str
    operation: Literal["add", "remove"] = "add"
    origin_event_id: str | None = None
    kind: Literal["reaction"] = field(default="reaction", init=False)


@frozen(kw_only=True)
class Propose:
    """Ask for a privileged effect, on behalf of the author of the origin message."""

    origin_event_id: str
    capability: str
    resource: Resource
    operation: Mapping[str, Any]
    kind: Literal["privileged"] = field(default="privileged", init=False)


@frozen(kw_only=True)
class Silence(Riders):
    """Say nothing, as `None` does, and still ask for a note, a follow-up or a quiet spell."""

    origin_event_id: str | None = None
    kind: Literal["silence"] = field(default="silence", init=False)


@frozen
class Wait:
    """Stay silent, and be asked once more if the room stays quiet."""

    kind: Literal["wait"] = field(default="wait", init=False)


Post = Say | Reply | React
Action = Say | Reply | React | Propose | Wait | Silence


def action_document(action: Action) -> dict[str, Any]:
    """Return the action as a model or command would write it."""
    document: dict[str, Any] = {"kind": action.kind}
    names = ("origin_event_id", "target_event_id", "text", "reaction", "capability")
    for name in (*names, "remember", "quiet_seconds"):
        if (value := getattr(action, name, None)) is not None:
            document[name] = value
    if follow_up := getattr(action, "follow_up", None):
        document["follow_up"] = asdict(follow_up, filter=lambda _, value: value is not None)
    if isinstance(action, React):
        document["operation"] = action.operation
    elif isinstance(action, Propose):
        document |= {"resource": dump(action.resource), "operation": dict(action.operation)}
    return document
