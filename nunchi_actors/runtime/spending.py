"""Adds up what turns spent on models."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any

from nunchi_actors.journal import TurnRecord


def spending(
    turns: Iterable[TurnRecord], by: Sequence[str] = ("agent", "model"), first_day: str = ""
) -> list[dict[str, Any]]:
    """Return the rows of `spend --json`, grouped by agent, model, room, day or stage.

    `usd` is None if any part of it is unknown, and `known_usd` is the rest.
    """
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for line in (line for turn in turns for line in _lines(turn) if line["day"] >= first_day):
        new = {key: line[key] for key in by} | {"input_tokens": 0, "output_tokens": 0, "usd": 0}
        row = rows.setdefault(tuple(line[key] or "" for key in by), new | {"known_usd": 0})
        row["input_tokens"] += line["input_tokens"]
        row["output_tokens"] += line["output_tokens"]
        row["known_usd"] = round(row["known_usd"] + (line["usd"] or 0), 12)
        row["usd"] = None if None in (row["usd"], line["usd"]) else row["known_usd"]
    return [rows[key] for key in sorted(rows)]


def _lines(turn: TurnRecord) -> Iterator[Mapping[str, Any]]:
    """Yield what each model used. An older record has only each stage's tokens."""
    where = {
        "agent": turn.agent,
        "room": turn.room,
        "day": str(date.fromtimestamp(turn.started_at)),
    }
    for line in turn.spent or [
        {"stage": stage, "model": None, "usd": None}
        | {key: getattr(turn, f"{stage}_{key}") for key in ("input_tokens", "output_tokens")}
        for stage in ("attention", "participant")
    ]:
        if line["input_tokens"] or line["output_tokens"] or line.get("answered"):
            yield {**where, **line}
