"""`approvals`, `approve` and `deny`: the local operator's say on privileged actions."""

from pathlib import Path
from typing import Annotated

import typer

from nunchi_actors.cli.options import AsJson, ConfigPath, ConfigPin, StateDirectory
from nunchi_actors.cli.output import complain, say, say_json
from nunchi_actors.operator.client import ask

from .locating import find_process
from .proposals import describe_proposal

_Id = Annotated[str, typer.Argument(metavar="ID", help="As `approvals` shows it.")]


def approvals(
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Show the proposals that wait for a person, each in full."""
    rows = ask(find_process(config, config_sha256, state_directory), "approvals")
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
    _answer(
        find_process(config, config_sha256, state_directory), "approve", id, "sent", as_json=as_json
    )


def deny(
    id: _Id,
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Refuse a proposal."""
    _answer(
        find_process(config, config_sha256, state_directory), "deny", id, "denied", as_json=as_json
    )


def _answer(directory: Path, command: str, id: str, wanted: str, *, as_json: bool) -> None:
    ruling = ask(directory, command, id=id)
    phrase = ": ".join(filter(None, (ruling["outcome"], ruling["detail"])))
    if as_json:
        say_json([{"id": id, **ruling}])
    if ruling["outcome"] != wanted:
        complain(f"error: {command} {id} ended as {phrase}")
        raise typer.Exit(1)
    if not as_json:
        say([f"{id} {phrase}"])
