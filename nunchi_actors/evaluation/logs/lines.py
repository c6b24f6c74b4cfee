"""Reads logs that have one message on each line: our own JSON Lines, and IRC text."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from attrs import evolve

from nunchi_actors.contract import Actor, Message, timestamp_of
from nunchi_actors.transports.lines import Delete, Edit, Observe, Stop, parse_line

from .fields import Fields, flag, string, timestamp
from .log import Key, Log

TIME = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:\s?[AaPp]\.?[Mm]\.?)?"
_HOUR = 3600
_DAY = 24 * _HOUR
_JITTER_SECONDS = 2 * _HOUR  # Less far back is a late line or the end of summer time.
_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC).timestamp()

_DATE = r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T]|[A-Z][a-z]{2} [ \d]?\d )"
_ZONE = r"(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_WHEN = rf"(?:\[(?P<boxed>[^\]<>]{{3,40}})\]|(?P<bare>{_DATE}?{TIME}{_ZONE}))"
_MODE = r"[ @+%~&]?"
_SAID = re.compile(rf"{_WHEN}?\s*<{_MODE}(?P<nick>[^\s<>/!][^\s<>]*)>(?:\s(?P<text>.*))?")
_ACTED = re.compile(rf"{_WHEN}\s+\*\s+(?P<nick>\S+)\s(?P<text>.*)")
_TABBED = re.compile(rf"{_WHEN}\t{_MODE}(?P<nick>[\w\[\]\\`^{{|}}][^\s]*)\t(?P<text>.*)")
_SYSTEM = re.compile(rf"{_WHEN}?\s*(?:===|---|\*\*\*|-!-|-->|<--|--\s|=!=|-\S+-\s)")
# IRC's own formatting, and the terminal colours of a log that was copied from a screen.
_COLOURS = re.compile(r"\x03(?:\d\d?(?:,\d\d?)?)?|[\x02\x0f\x11\x16\x1d-\x1f]|\x1b\[[\d;]*m")


class _DayCounter:
    """Makes timestamps for a log that gives only the time of day.

    It counts the days as the time wraps round. Some loggers go from 12:59 to 01:00.
    """

    def __init__(self) -> None:
        self._start = _ANY_DAY
        self._previous = 0
        self._has_24_hours = False

    def stamp(self, text: str) -> str | None:
        seconds = _seconds(text.strip())
        if seconds is None:
            return None
        self._has_24_hours |= not _HOUR <= seconds < 13 * _HOUR
        if seconds < self._previous - _JITTER_SECONDS:
            self._start += _DAY if self._has_24_hours else _DAY // 2
        self._previous = seconds
        return timestamp_of(self._start + seconds)


def _seconds(text: str) -> int | None:
    if not re.fullmatch(TIME, text):
        return None
    hour, minute, second, *_ = (*map(int, re.findall(r"\d+", text)), 0)
    if "m" in text.lower():
        hour = hour % 12 + (12 if "p" in text.lower() else 0)
    return hour * _HOUR + minute * 60 + second if hour < 24 and minute < 60 else None


def is_line(text: str) -> bool:
    """Whether the text is one event in our own line format."""
    return text.startswith("{") and not {"author", "event"}.isdisjoint(_fields(text))


def read_lines(lines: Sequence[tuple[int, str]]) -> Log:
    """Read our own line format with the transports' parser, and the labels that a corpus adds."""
    log = Log("JSON Lines", "stdio")
    clocks: dict[str, _DayCounter] = defaultdict(_DayCounter)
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


def is_irc(sample: Sequence[str]) -> bool:
    """Whether half of these lines look like IRC. A bare `<p> text` could also be HTML."""
    sample = [_COLOURS.sub("", line) for line in sample]
    spoken = [match for line in sample if (match := _spoken(line))]
    system = sum(bool(_SYSTEM.match(line)) for line in sample)
    has_talk = any(match["text"] for match in spoken) or sample[0].startswith("===")
    is_markup = any("</" in line for line in sample) and not any(map(_when, spoken))
    return has_talk and not is_markup and 2 * (len(spoken) + system) >= len(sample)


def read_irc(lines: Sequence[tuple[int, str]]) -> Log:
    """Read IRC text as archives, irssi, ZNC and WeeChat write it. An event's id is its line."""
    log, clock = Log("IRC text", "irc"), _DayCounter()
    room = log.room("main", kind="group")
    for number, coloured in lines:
        where, line = f"line {number}", _COLOURS.sub("", coloured)
        if _SYSTEM.match(line):
            log.omissions.leave_out("server notice")
            continue
        if not (match := _spoken(line)):
            log.omissions.note(f'{where} skipped: it is not like "[12:34] <nick> text"')
            continue
        nick, text, when = match["nick"], match["text"] or "", _when(match)
        if stamp := clock.stamp(when):
            log.has_dates = False
        with log.omissions.reading(where):
            message = Message(
                id=str(number),
                author_id=nick,
                timestamp=stamp or timestamp(log, where, when),
                text=f"/me {text}" if match.re is _ACTED else text,
            )
            log.add(room, message, {nick: Actor(display_name=nick, kind="unknown")})
    return log


def _spoken(line: str) -> re.Match[str] | None:
    return _SAID.fullmatch(line) or _ACTED.fullmatch(line) or _TABBED.fullmatch(line)


def _when(match: re.Match[str]) -> str:
    return match["boxed"] or match["bare"] or ""
