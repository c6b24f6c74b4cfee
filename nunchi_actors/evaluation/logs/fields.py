"""Taking values from exported JSON, whose shape differs between versions and editors."""

from typing import Any

from nunchi_actors.rules.text import shorten, storable
from nunchi_actors.transports.lines import BadLine
from nunchi_actors.transports.lines.dates import UnclearDate, read_timestamp

from .log import Log

Fields = dict[str, Any]


def as_object(value: object) -> Fields:
    if not isinstance(value, dict):
        raise BadLine("not a JSON object")
    return value


def inner(fields: Fields, key: str) -> Fields:
    return value if isinstance(value := fields.get(key), dict) else {}


def objects(fields: Fields, key: str) -> list[Fields]:
    items = fields.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def string(fields: Fields, *keys: str) -> str:
    """Return the first of the keys that has a value. A number counts, as ids come both ways."""
    for key in keys:
        value = fields.get(key)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, str | int | float) and not isinstance(value, bool) and value != "":
            return storable(str(value))
    return ""


def required(fields: Fields, *keys: str) -> str:
    if value := string(fields, *keys):
        return value
    raise BadLine(f'"{keys[0]}" is missing')


def flag(fields: Fields, key: str) -> bool:
    return str(fields.get(key)).strip().lower() in ("true", "1", "yes")


def timestamp(log: Log, where: str, text: str) -> str | None:
    try:
        return read_timestamp(text) if text else None
    except UnclearDate as error:
        log.omissions.note(
            f'{where}: the time "{shorten(text, 40)}" {error}; the message is kept without it'
        )
        return None


def joined(*parts: str) -> str:
    return "\n".join(part for part in parts if part)
