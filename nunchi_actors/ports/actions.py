"""What an agent can do with its turn. `None` is silence."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import field, frozen

from nunchi_actors.contract import Resource, dump


@frozen
class Say:
    """Post a message. In each post, `origin_event_id` defaults to the turn's trigger."""

    text: str
    origin_event_id: str | None = field(default=None, kw_only=True)
    kind: Literal["message"] = field(default="message", init=False)


@frozen(kw_only=True)
class Reply:
    """Post a message that points at another."""

    text: str
    target_event_id: str
    origin_event_id: str | None = None
    kind: Literal["reply"] = field(default="reply", init=False)


@frozen(kw_only=True)
class React:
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


@frozen
class Wait:
    """Stay silent, and be asked once more if the room stays quiet."""

    kind: Literal["wait"] = field(default="wait", init=False)


Post = Say | Reply | React
Action = Say | Reply | React | Propose | Wait


def action_document(action: Action) -> dict[str, Any]:
    """The action as a model or command would write it."""
    document: dict[str, Any] = {"kind": action.kind}
    for name in ("origin_event_id", "target_event_id", "text", "reaction", "capability"):
        if (value := getattr(action, name, None)) is not None:
            document[name] = value
    if isinstance(action, React):
        document["operation"] = action.operation
    elif isinstance(action, Propose):
        document |= {"resource": dump(action.resource), "operation": dict(action.operation)}
    return document
