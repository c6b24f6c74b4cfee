"""Reading the JSON of a provider or a program, without trusting its shape."""

import json
from collections.abc import Mapping
from typing import Any


def member(holder: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Return the object under `key`, or an empty one."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[dict[str, Any]]:
    """Return the objects in a list. Any other value has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(holder: Mapping[str, Any], *keys: str) -> int:
    """The sum of those members that are plausible counts."""
    return sum(n for key in keys if type(n := holder.get(key)) is int and 0 <= n < 2**32)


def text_of(content: object) -> str:
    """A message's text, which is a string or a list of blocks. Thinking blocks are left out."""
    if isinstance(content, str):
        return content
    return "".join(str(b.get("text") or "") for b in objects(content) if b.get("type") == "text")


def printed_objects(output: bytes) -> list[dict[str, Any]]:
    """The objects in one JSON value, or else in JSON Lines. Anything else is passed over."""
    if (whole := decoded(output)) is None:
        return objects([decoded(line) for line in output.split(b"\n")])
    return objects(whole if isinstance(whole, list) else [whole])


def decoded(data: bytes) -> object:
    """Return the JSON value, or None if it is not one."""
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
