"""JSON schemas for structured output. They never vary, so providers compile and cache them once.

A strict schema suits constrained decoding: every key is required, null stands for an absent one,
and no object is open. A lenient one, for a validator, accepts each answer in its usual form.
"""

from typing import Any

from .answers import DIRECTIONS, DISPOSITIONS, KINDS

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_TEXTS: Schema = {"type": "array", "items": _TEXT}


def judgment_schema(*, strict: bool = True) -> Schema:
    advice = _closed({"note": _TEXT, "evidence_event_ids": _TEXTS})
    properties = {
        "reasons": _TEXTS,  # First, so that the verdict is written after its grounds.
        "evidence_event_ids": _TEXTS,
        "disposition": _one_of(DISPOSITIONS),
        "confidence": {"type": "number", "description": "From 0 to 1."},
        "advice": {"type": "array", "items": advice},
    }
    return _closed(properties) if strict else _open(properties, "disposition")


def action_schema(*, strict: bool = True) -> Schema:
    operation = 'For a reaction, "add" or "remove". For a privileged action, its object'
    optional = {
        "origin_event_id": _TEXT,
        "target_event_id": _TEXT,
        "text": _TEXT,
        "reaction": _TEXT,
        "direction": _one_of(DIRECTIONS),
        "anchor_event_id": _TEXT,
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


def _one_of(choices: tuple[str, ...]) -> Schema:
    return {"type": "string", "enum": list(choices)}


def _open(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required)}


def _closed(properties: Schema) -> Schema:
    return _open(properties, *properties) | {"additionalProperties": False}
