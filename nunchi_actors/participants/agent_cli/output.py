"""Reading the JSON that a program prints, without trusting its shape."""

import json
from collections.abc import Mapping
from typing import Any


def objects(output: bytes) -> list[dict[str, Any]]:
    """The objects in one JSON value, or else in JSON Lines. Anything else is passed over."""
    whole = _decoded(output)
    if whole is None:
        values = [_decoded(line) for line in output.split(b"\n")]
    else:
        values = whole if isinstance(whole, list) else [whole]
    return [value for value in values if isinstance(value, dict)]


def member(holder: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def count(holder: Mapping[str, Any], key: str) -> int:
    value = holder.get(key)
    return value if type(value) is int and 0 <= value < 2**48 else 0


def _decoded(data: bytes) -> object:
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
