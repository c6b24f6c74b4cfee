"""JSON schemas for structured output.

A strict schema suits constrained decoding: every key is required, null stands for an absent one,
and no object is open. A lenient one, for a validator, accepts each answer in its usual form.

With `event_ids`, a model cannot cite any other event. Without them the schema never varies, which
a hosted provider needs in order to cache it and the prompt behind it.
"""

from collections.abc import Sequence
from typing import Any

from .answers import DIRECTIONS, DISPOSITIONS, KINDS

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}


def judgment_schema(*, strict: bool = True, event_ids: Sequence[str] = ()) -> Schema:
    """Return the schema of attention's answer."""
    evidence = {"type": "array", "items": _one_of(event_ids) if event_ids else _TEXT}
    advice = _closed({"note": _TEXT, "evidence_event_ids": evidence})
    properties = {
        "reasons": {"type": "array", "items": _TEXT},  # Before the verdict, to inform it.
        "evidence_event_ids": evidence,
        "disposition": _one_of(DISPOSITIONS),
        "confidence": {"type": "number", "description": "From 0 to 1."},
        "advice": {"type": "array", "items": advice},
    }
    return _closed(properties) if strict else _open(properties, "disposition")


def action_schema(*, strict: bool = True, event_ids: Sequence[str] = ()) -> Schema:
    """Return the schema of a participant's answer."""
    event_id = _one_of(event_ids) if event_ids else _TEXT
    operation = 'For a reaction, "add" or "remove". For a privileged action, its object'
    optional = {
        "origin_event_id": event_id,
        "target_event_id": event_id,
        "text": _TEXT,
        "reaction": _TEXT,
        "direction": _one_of(DIRECTIONS),
        "anchor_event_id": event_id,
        "max_events": {"type": "integer"},
        "capability": _TEXT,
        "resource": _closed({"kind": _TEXT, "id": _TEXT}),
        "operation": {"type": "string", "description": f"{operation} as JSON text."}
        if strict
        else {"anyOf": [_TEXT, {"type": "object"}], "description": f"{operation}."},
    }
    nullable = {key: {"anyOf": [schema, {"type": "null"}]} for key, schema in optional.items()}
    properties = {"kind": _one_of(KINDS), **nullable}
    return _closed(properties) if strict else _open(properties, "kind")


def _one_of(choices: Sequence[str]) -> Schema:
    return {"type": "string", "enum": list(choices)}


def _open(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _closed(properties: Schema) -> Schema:
    return _open(properties, *properties) | {"additionalProperties": False}
