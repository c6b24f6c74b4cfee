"""Finding the one JSON object that a model meant as its answer.

Reasoning tags may stand around objects, and also inside their strings. So each complete object
is first swapped for a marker, reasoning is stripped from the text between the markers, and only
then from the strings of the object that is left. A tag in a string thus cannot open or close a
block outside it, and a draft inside a block disappears with its marker.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import storable

MAX_ANSWER_CHARACTERS = 2 * 1024 * 1024
MAX_NESTING = 32
_MAX_BROKEN_OBJECTS = 64  # Each one costs a pass over the text.

_OPENING = re.compile(r'\{\s*"')
_MARKER = re.compile("\0([0-9]+)\0")
_FENCE = re.compile("```(?:json)?", re.IGNORECASE)
_EXACT = ("operation", "resource")
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"

# A model's text, or the object that a provider has already decoded.
Answer = str | Mapping[str, Any]


class Malformed(Exception):
    """Why an answer is unusable. It quotes nothing of the answer, which may hold reasoning."""


def extract_object(answer: Answer, key: str) -> dict[str, Any]:
    """The one object that has `key`, free of reasoning and of null members."""
    found = _cleaned(_only_object(answer, key) if isinstance(answer, str) else answer, 1)
    return {name: value for name, value in found.items() if value is not None}


def _only_object(text: str, key: str) -> dict[str, Any]:
    if len(text) > MAX_ANSWER_CHARACTERS:
        raise Malformed(f"it is longer than {MAX_ANSWER_CHARACTERS:,} characters")
    outline, objects = _outline(text.replace("\0", "").lstrip("\ufeff"))
    said = strip_reasoning(outline, spare_code=False).strip()
    if not said:
        raise Malformed("it holds nothing but reasoning" if outline.strip() else "it is empty")
    if _OPENING.search(said):  # Whole objects inside a broken one are not answers.
        raise Malformed("its JSON is invalid or unfinished")
    markers = list(_MARKER.finditer(said))
    if not markers:
        raise Malformed("it is prose or a bare value, not a JSON object")
    markers = [marker for marker in markers if key in objects[int(marker[1])]]
    if not markers:
        raise Malformed(f'its object has no "{key}"')
    first, *others = (objects[int(marker[1])] for marker in markers)
    if any(other != first for other in others):
        raise Malformed("it holds several objects that disagree")
    if _is_mid_sentence(markers[-1]):
        raise Malformed("it only quotes an object in the middle of a sentence")
    return first


def _outline(text: str) -> tuple[str, list[dict[str, Any]]]:
    """The text with a numbered marker in place of each complete object, and those objects."""
    parts: list[str] = []
    objects: list[dict[str, Any]] = []
    copied = position = broken = 0
    while opening := _OPENING.search(text, position):
        try:
            found, position = _DECODER.raw_decode(text, opening.start())
        except RecursionError:
            raise Malformed(_TOO_DEEP) from None
        except ValueError:
            position, broken = opening.start() + 1, broken + 1
            if broken > _MAX_BROKEN_OBJECTS:
                raise Malformed("its JSON is invalid or unfinished") from None
        else:
            parts += [text[copied : opening.start()], f"\0{len(objects)}\0"]
            objects.append(found)
            copied = position
    return "".join([*parts, text[copied:]]), objects


def _is_mid_sentence(marker: re.Match[str]) -> bool:
    before = marker.string[: marker.start()].rpartition("\n")[2]
    after = marker.string[marker.end() :].partition("\n")[0]
    return all(re.search(r"[^\W\d]", _FENCE.sub("", side)) for side in (before, after))


def _cleaned(value: Any, depth: int, *, is_speech: bool = True) -> Any:
    """An operation and its resource are data for a capability, and keep every character."""
    if isinstance(value, str):
        return storable(strip_reasoning(value) if is_speech else value)
    if isinstance(value, float) and not math.isfinite(value):
        raise Malformed("it holds a number that is not finite")
    if not isinstance(value, Mapping | list):
        return value
    if depth > MAX_NESTING:
        raise Malformed(_TOO_DEEP)
    if isinstance(value, list):
        return [_cleaned(item, depth + 1, is_speech=is_speech) for item in value]
    if depth == 1 and "operation" in value:  # Strict output formats carry this object as text.
        value = {**value, "operation": _decoded(value["operation"])}
    return {
        storable(name): _cleaned(item, depth + 1, is_speech=is_speech and name not in _EXACT)
        for name, item in value.items()
    }


def _decoded(value: Any) -> Any:
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    try:
        return _DECODER.decode(value)
    except (ValueError, RecursionError):
        return value


def _without_contradictions(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and any(members[name] != value for name, value in pairs):
        raise ValueError("a key has two values")
    return members


# Not strict: models write real line breaks inside strings.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_contradictions)
