"""`approvals`, `approve` and `deny`: the local operator's say on privileged actions."""

import json
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer

from .options import AsJson, ConfigPath, ConfigPin, StateDirectory
from .output import complain, labelled, say, say_json
from .running import Target, ask_process

_Id = Annotated[str, typer.Argument(metavar="ID", help="As `approvals` shows it.")]


def approvals(
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Show the proposals that wait for a person, each in full."""
    rows = ask_process((config, config_sha256, state_directory), "approvals")
    if as_json:
        say_json(rows)
    elif rows:
        say([line for row in rows for line in ("", *describe_proposal(row))][1:])
    else:
        complain("no proposal is waiting")


def approve(
    id: _Id,
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Approve a proposal, and wait for its effect."""
    _answer((config, config_sha256, state_directory), "approve", id, "sent", as_json=as_json)


def deny(
    id: _Id,
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Refuse a proposal."""
    _answer((config, config_sha256, state_directory), "deny", id, "denied", as_json=as_json)


def _answer(target: Target, command: str, id: str, wanted: str, *, as_json: bool) -> None:
    ruling = ask_process(target, command, id=id)
    phrase = ": ".join(filter(None, (ruling["outcome"], ruling["detail"])))
    if as_json:
        say_json([{"id": id, **ruling}])
    if ruling["outcome"] != wanted:
        complain(f"error: {command} {id} ended as {phrase}")
        raise typer.Exit(1)
    if not as_json:
        say([f"{id} {phrase}"])


def describe_proposal(row: Mapping[str, Any]) -> Iterator[str]:
    """Nothing is shortened, and nothing is invisible."""
    return labelled(f"Proposal {row['id']}: {row['capability']}", _facts(row))


def _facts(row: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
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
