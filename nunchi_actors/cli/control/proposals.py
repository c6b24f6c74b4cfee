"""A waiting proposal as its approver reads it. Nothing is shortened, and nothing is invisible."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from nunchi_actors.cli.output import Fact, labelled


def describe_proposal(row: Mapping[str, Any]) -> Iterator[str]:
    return labelled(f"Proposal {row['id']}: {row['capability']}", _facts(row))


def _facts(row: Mapping[str, Any]) -> Iterator[Fact]:
    if row["duplicate_risk"]:
        yield "WARNING", "an earlier try may already have taken effect; this could repeat it"
    yield "agent", f"{row['agent']} in {row['room']}"
    called = f", who shows as {_exact(row['requester_name'])}" if row["requester_name"] else ""
    yield "requester", f"{_exact(row['requester_id'])}{called}"
    yield "origin", f"{_exact(row['origin_event_id'])}: {_exact(row['origin_text'])}"
    yield "resource", f"{row['resource']['kind']} {_exact(row['resource']['id'])}"
    for label in ("operation", "details"):
        for number, (key, value) in enumerate(row[label].items()):
            first, *more = _pieces(value)
            yield "" if number else label, f"{_exact(key)}: {first}"
            yield from (("", f"    {piece}") for piece in more)
    yield "digest", row["digest"]
    yield "approvers", ", ".join(row["approver_ids"])
    yield "expires", row["expires_at"]
    yield "to answer", f"nunchi-trio approve {row['id']}, or nunchi-trio deny {row['id']}"


def _pieces(value: object) -> list[str]:
    """Long text is shown a line at a time, as adjacent strings."""
    lines = value.splitlines(keepends=True) if isinstance(value, str) else []
    return [_exact(line) for line in lines] or [_exact(value)]


def _exact(value: object) -> str:
    def spelled(character: str) -> str:
        is_hidden = character != " " and unicodedata.category(character)[0] in "CZ"
        is_selector = "VARIATION SELECTOR" in unicodedata.name(character, "")
        return ascii(character)[1:-1] if is_hidden or is_selector else character

    return "".join(map(spelled, json.dumps(value, ensure_ascii=False)))
