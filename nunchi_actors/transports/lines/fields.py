"""A line's JSON object, and the ids in it. Whatever is wrong with either raises `BadLine`."""

import json
import re
from typing import Any

from nunchi_actors.rules.text import storable

from .incoming import BadLine

MAX_DEPTH = 64
MAX_ID_LENGTH = 512

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_WHOLE_FLOAT = re.compile(r"(?<=\d)\.0$")


class _Number(str):
    """A JSON number as it was written, so that a long id loses no digit."""


_decode = json.JSONDecoder(parse_int=_Number, parse_float=_Number, strict=False).decode


def read_object(text: str) -> dict[str, Any]:
    try:
        value = _decode(text)
    except RecursionError:
        raise BadLine(f"nested more than {MAX_DEPTH} levels deep") from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise BadLine(f"not JSON: {cause} at column {error.pos + 1}") from None
    if text.count("[") + text.count("{") > MAX_DEPTH or _SURROGATE_ESCAPE.search(text):
        value = _cleaned(value, MAX_DEPTH)
    if not isinstance(value, dict):
        raise BadLine('must be one JSON object, such as {"author": "zoe", "text": "hi"}')
    return value


def _cleaned(value: Any, levels_left: int) -> Any:
    if not isinstance(value, list | dict):
        return storable(value) if isinstance(value, str) else value
    if not levels_left:
        raise BadLine(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, list):
        return [_cleaned(item, levels_left - 1) for item in value]
    return {storable(key): _cleaned(item, levels_left - 1) for key, item in value.items()}


def as_id(value: object, key: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise BadLine(f'"{key}" must be a number or a string of 1 to {MAX_ID_LENGTH} characters')
    return _WHOLE_FLOAT.sub("", str(value)) if isinstance(value, _Number) else value


def optional_id(fields: dict[str, Any], key: str) -> str | None:
    return None if fields.get(key) in (None, "") else as_id(fields[key], key)


def required(fields: dict[str, Any], key: str) -> Any:
    if fields.get(key) is None:
        raise BadLine(f'"{key}" is missing')
    return fields[key]
