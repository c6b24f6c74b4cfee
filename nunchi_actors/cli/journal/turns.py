"""`turns`: one row for each turn that has ended."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated

import typer

from nunchi_actors.cli import phrases
from nunchi_actors.cli.options import (
    AsJson,
    ConfigPath,
    ConfigPin,
    OnlyAgent,
    OnlyRoom,
    StateDirectory,
    find_state,
)
from nunchi_actors.cli.output import complain, say, say_json

from .opening import listing

if TYPE_CHECKING:
    from nunchi_actors.journal import TurnRecord

_HEADINGS = ("STARTED", "REQUEST", "AGENT", "ROOM", "TRIGGER", "OUTCOME", "TIME", "TOKENS", "WHY")
_MEASURED_ROWS = 1000  # The columns fit these. Later rows stream, and may be ragged.


def turns(
    as_json: AsJson = False,
    agent: OnlyAgent = None,
    room: OnlyRoom = None,
    last: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="Only the newest N.")
    ] = None,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """List turns and their outcomes, oldest first."""
    with listing(find_state(config, config_sha256, state_directory)) as reader:
        records = reader.turns(agent=agent, room=room, last=last)
        if as_json:
            say_json(record.row() for record in records)
        elif first := next(records, None):
            say(_table(chain([_HEADINGS], map(_cells, chain([first], records)))))
        elif agent or room:
            complain(f"no turns for {phrases.scope(agent, room)}; `turns` alone shows the ids")
        else:
            complain("no turns")


def _cells(turn: "TurnRecord") -> tuple[str, ...]:
    tokens = turn.input_tokens + turn.output_tokens
    return (
        phrases.moment(turn.started_at),
        turn.request_id,
        turn.agent,
        turn.room,
        turn.trigger_event_id,
        turn.outcome,
        "-" if turn.total_ms is None else phrases.duration(turn.total_ms),
        str(tokens or "-"),
        phrases.cause(turn),
    )


def _table(rows: Iterable[tuple[str, ...]]) -> Iterator[str]:
    rows = iter(rows)
    measured = list(islice(rows, _MEASURED_ROWS))
    widths = [min(40, max(map(len, column))) for column in zip(*measured, strict=True)]
    for row in chain(measured, rows):
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
