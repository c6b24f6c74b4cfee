"""Checks an action's form and its references. What it says is the agent's own business."""

import json
from collections.abc import Mapping

from attrs import evolve

from nunchi_actors.contract import CAPABILITY_NAME, Event, Message, Resource, strict_json
from nunchi_actors.errors import TurnError
from nunchi_actors.ports import Action, Propose, React, Reply, Say, Silence, Wait

from .speech import Speakers, own_words
from .text import shorten, storable

MAX_OPERATION_BYTES = 2 * 1024 * 1024
_MAX_NAME_CHARACTERS = 4096


def vet(
    action: object,
    shown: Mapping[str, Event],
    trigger_event_id: str,
    *,
    speakers: Speakers | None = None,
) -> Action | None:
    """Return the action as it will be performed, or None for silence. Raises `TurnError`.

    With `speakers`, the agent's own name is removed from the front of a post.
    """
    if action is None or isinstance(action, Wait):
        return action
    if not isinstance(action, Say | Reply | React | Propose | Silence):
        raise TurnError(f"expected an action or None, got {type(action).__name__}")
    if isinstance(action, Propose):
        return _vet_proposal(action, shown)
    origin = trigger_event_id if action.origin_event_id is None else action.origin_event_id
    _shown_event("origin", origin, shown)
    silence = None
    if action.has_riders:
        silence = Silence(
            origin_event_id=origin,
            remember=action.remember,
            follow_up=action.follow_up,
            quiet_seconds=action.quiet_seconds,
        )
    if isinstance(action, Silence):
        return silence
    if not isinstance(action, Say):
        _shown_message("target", action.target_event_id, shown)
    if isinstance(action, React):
        if not _is_name(action.reaction, 128) or action.operation not in ("add", "remove"):
            raise TurnError("a reaction needs a short emoji, and the operation add or remove")
        return evolve(action, origin_event_id=origin)
    if not isinstance(action.text, str):
        raise TurnError(f"a post's text must be a string, not {type(action.text).__name__}")
    text = own_words(action.text, speakers)
    return silence if text is None else evolve(action, text=text, origin_event_id=origin)


def cited_ids(action: Action | None) -> tuple[str, ...]:
    ids = (getattr(action, name, None) for name in ("origin_event_id", "target_event_id"))
    return tuple(event_id for event_id in ids if event_id)


def _vet_proposal(proposal: Propose, shown: Mapping[str, Event]) -> Propose:
    _shown_message("origin", proposal.origin_event_id, shown)
    if not (_is_name(proposal.capability, 128) and CAPABILITY_NAME.fullmatch(proposal.capability)):
        raise TurnError("a capability has a dotted lower-case name, like workspace.file.write")
    resource = proposal.resource
    if isinstance(resource, Mapping):
        resource = Resource(kind=resource.get("kind", ""), id=resource.get("id", ""))
    if not (isinstance(resource, Resource) and _is_name(resource.kind) and _is_name(resource.id)):
        raise TurnError("a proposal's resource needs a kind and an id")
    try:
        encoded = strict_json(dict(proposal.operation)).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise TurnError(f"a proposal's operation must be a JSON object: {error}") from None
    if len(encoded) > MAX_OPERATION_BYTES:
        raise TurnError(f"a proposal's operation is limited to {MAX_OPERATION_BYTES} bytes")
    # A copy of our own, so that the agent cannot change what is authorized.
    return evolve(proposal, resource=resource, operation=json.loads(encoded))


def _is_name(value: object, limit: int = _MAX_NAME_CHARACTERS) -> bool:
    return isinstance(value, str) and 0 < len(value) <= limit and storable(value) == value


def _shown_event(role: str, event_id: object, shown: Mapping[str, Event]) -> Event:
    if not isinstance(event_id, str) or event_id not in shown:
        raise TurnError(f"the {role} {shorten(repr(event_id), 80)} was not shown to the agent")
    return shown[event_id]


def _shown_message(role: str, event_id: object, shown: Mapping[str, Event]) -> None:
    if not isinstance(_shown_event(role, event_id, shown), Message):
        raise TurnError(f"the {role} {event_id!r} is not a message")
