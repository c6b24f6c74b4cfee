"""IRC text, as public archives, irssi, ZNC and WeeChat write it. An event's id is its line."""

import re
from collections.abc import Sequence

from nunchi_actors.contract import Actor, Message

from .clock import TIME, Clock
from .fields import timestamp
from .log import Log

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


def is_irc(sample: Sequence[str]) -> bool:
    """Whether half of these lines look like IRC. A bare `<p> text` could also be HTML."""
    sample = [_COLOURS.sub("", line) for line in sample]
    spoken = [match for line in sample if (match := _spoken(line))]
    system = sum(bool(_SYSTEM.match(line)) for line in sample)
    has_talk = any(match["text"] for match in spoken) or sample[0].startswith("===")
    is_markup = any("</" in line for line in sample) and not any(map(_when, spoken))
    return has_talk and not is_markup and 2 * (len(spoken) + system) >= len(sample)


def read_irc(lines: Sequence[tuple[int, str]]) -> Log:
    log, clock = Log("IRC text", "irc"), Clock()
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
