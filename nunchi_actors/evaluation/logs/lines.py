"""Our own line format, read by the transports' parser, and the labels that a corpus adds to it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from attrs import evolve

from nunchi_actors.transports.lines import Delete, Edit, Observe, Stop, parse_line

from .clock import Clock
from .fields import Fields, flag, string
from .log import Key, Log


def is_line(text: str) -> bool:
    return text.startswith("{") and not {"author", "event"}.isdisjoint(_fields(text))


def read_lines(lines: Sequence[tuple[int, str]]) -> Log:
    log = Log("JSON Lines", "stdio")
    clocks: dict[str, Clock] = defaultdict(Clock)
    if any("replied_by" in _fields(text) for _, text in lines if '"replied_by"' in text):
        log.labels.annotated = set()
    for number, text in lines:
        with log.omissions.reading(where := f"line {number}"):
            match parse_line(text, partial("line-{}".format, number)):
                case Observe(room, event, actors, warning):
                    extras = _fields(text) if '"time"' in text or '"replied_by"' in text else {}
                    if not event.timestamp and (
                        stamp := clocks[room].stamp(string(extras, "time"))
                    ):
                        event, log.has_dates = evolve(event, timestamp=stamp), False
                    log.add(room, event, actors)
                    _label(log, (room, event.id), extras)
                    if warning:
                        log.omissions.note(f"{where}: {warning}")
                case Edit(room, message, actors):
                    log.edit(room, message, actors)
                case Delete(room, event_id):
                    log.delete(room, event_id)
                case Stop():
                    log.omissions.leave_out("stop")
    return log


def _label(log: Log, key: Key, fields: Fields) -> None:
    labels, answerers = log.labels, fields.get("replied_by") or []
    is_annotated = flag(fields, "annotated") if "annotated" in fields else "replied_by" in fields
    if labels.annotated is None or not is_annotated:
        return
    labels.annotated.add(key)
    labels.answered_by[key].update(
        map(str, answerers if isinstance(answerers, list) else [answerers])
    )
    if fields.get("parents"):
        labels.responses.add(key)


def _fields(text: str) -> Fields:
    try:
        value = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
