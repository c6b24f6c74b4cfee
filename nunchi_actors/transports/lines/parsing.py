"""From a line of text to what it asks for. No I/O."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from nunchi_actors.contract import Actor, Event, Message, structure
from nunchi_actors.errors import ContractError
from nunchi_actors.rules.text import shorten

from .dates import UnclearDate, read_timestamp
from .fields import as_id, optional_id, read_object, required
from .incoming import DEFAULT_ROOM, BadLine, Delete, Edit, Incoming, Observe, Stop


def parse_line(text: str, new_id: Callable[[], str], bots: Collection[str] = ()) -> Incoming:
    """What a line asks for. `bots` are authors whose kind defaults to `bot`. Raises `BadLine`."""
    fields = read_object(text)
    room = optional_id(fields, "room") or DEFAULT_ROOM
    try:
        if fields.get("control") is not None:
            return _control(room, fields, bots)
        if "event" in fields and ("author" not in fields or isinstance(fields["event"], dict)):
            return _v2_event(room, fields)
        return Observe(room, *_message(optional_id(fields, "id") or new_id(), fields, bots))
    except BadLine as error:
        error.room = room
        with suppress(BadLine):
            event = fields.get("event")
            error.event_id = optional_id(event if isinstance(event, dict) else fields, "id")
        raise


def _control(room: str, fields: dict[str, Any], bots: Collection[str]) -> Incoming:
    match fields["control"]:
        case "stop":
            return Stop(room)
        case "edit":
            return Edit(room, *_message(as_id(required(fields, "id"), "id"), fields, bots))
        case "delete":
            return Delete(room, as_id(required(fields, "id"), "id"))
    raise BadLine('"control" must be "stop", "edit" or "delete"')


def _v2_event(room: str, fields: dict[str, Any]) -> Observe:
    return Observe(room, _v2(fields, "event", Event), _v2(fields, "actors", dict[str, Actor]))


def _v2(fields: dict[str, Any], key: str, shape: Any) -> Any:
    try:
        return structure(_numbers_as_ids(fields.get(key) or {}), shape)
    except ContractError as error:
        raise BadLine(f'"{key}" does not fit V2: {error}') from None


def _numbers_as_ids(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _numbers_as_ids(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_numbers_as_ids(item, key) for item in value]
    is_id = isinstance(value, str) and key.endswith(("id", "ids"))
    return as_id(value, key) if is_id else value


def _message(
    event_id: str, fields: dict[str, Any], bots: Collection[str]
) -> tuple[Message, dict[str, Actor], str]:
    author = as_id(required(fields, "author"), "author")
    if type(text := required(fields, "text")) is not str:
        raise BadLine('"text" must be a string')
    kind: Any = str(fields.get("kind") or ("bot" if author in bots else "human")).strip().lower()
    if kind not in ("human", "bot", "unknown"):
        raise BadLine('"kind" must be "human", "bot" or "unknown"')
    mentions = fields.get("mentions") or []
    mentions = mentions if isinstance(mentions, list) else [mentions]
    timestamp, warning = _timestamp(fields.get("timestamp"))
    message = Message(
        id=event_id,
        author_id=author,
        text=text,
        timestamp=timestamp,
        reply_to_event_id=optional_id(fields, "reply_to"),
        mentioned_actor_ids=tuple(dict.fromkeys(as_id(item, "mentions") for item in mentions)),
    )
    actor = Actor(display_name=optional_id(fields, "display_name") or author, kind=kind)
    return message, {author: actor}, warning


def _timestamp(value: object) -> tuple[str | None, str]:
    if value in (None, ""):
        return None, ""
    try:
        return read_timestamp(str(value)), ""
    except UnclearDate as error:
        return None, (
            f'the timestamp "{shorten(str(value), 40)}" {error}; the message is kept without it'
            " (write it as 2026-01-31T10:00:00Z)"
        )
