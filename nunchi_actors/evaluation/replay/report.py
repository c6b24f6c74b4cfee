"""Presents a replay: its figures beside those of two simple rules, and an HTML timeline."""

import html
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.resources import files
from typing import NamedTuple

from nunchi_actors.contract import Message, seconds_of
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.ports import Usage
from nunchi_actors.rules.text import shorten, visible

from .judging import NOT_LISTENING, Verdict
from .moments import RECENT_MESSAGES, ReplaySeat

MENTION_ONLY = "mention only"
RECENT_SPEAKER = f"mention, or spoke in the last {RECENT_MESSAGES}"

_GLOSSES = {
    "DEFER": "means that attention was unsure, so the agent wakes and decides for itself",
    NOT_LISTENING: "means outside the listening mode: kept as context, with no model call",
}

Table = list[list[str]]

MAX_MESSAGES = 20_000  # A browser slows down beyond this.
_MAX_CHARACTERS = 2000
_CONTEXT_MESSAGES = 10
_BARS = 120
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_FILTERS = {"all": "All messages", "woke": "Woke", "missed": "Answered, but slept through"}


class Tally:
    """Pools the verdicts of one judge, over one seat or many."""

    def __init__(self, title: str, judge: str, caveat: str = "") -> None:
        self.title = title
        self.judge = judge
        self.caveat = caveat
        self.judged = 0
        self.answered = 0
        self.answered_in_silence = 0  # Unnamed, and with no post of its own in the snapshot.
        self.dispositions: Counter[str] = Counter()
        self.errors = 0
        self.last_error = ""
        self.usage = Usage()
        self.wake_tokens = 0
        self._milliseconds = array("f")
        self._woke: Counter[str] = Counter()
        self._caught: Counter[str] = Counter()
        self._caught_in_silence: Counter[str] = Counter()

    def add(self, verdict: Verdict) -> None:
        moment = verdict.moment
        woken = {
            self.judge: verdict.woke,
            MENTION_ONLY: moment.is_mention,
            RECENT_SPEAKER: moment.is_mention or moment.spoke_recently,
        }
        gates = [gate for gate, woke in woken.items() if woke]
        self.judged += 1
        self._woke.update(gates)
        if moment.was_answered:
            self.answered += 1
            self._caught.update(gates)
            if moment.is_silent and not moment.is_mention:
                self.answered_in_silence += 1
                self._caught_in_silence.update(gates)
        self.dispositions[verdict.disposition] += 1
        self.usage += verdict.usage
        self.wake_tokens += verdict.wake_tokens
        self._milliseconds.append(verdict.milliseconds)
        if verdict.error:
            self.errors, self.last_error = self.errors + 1, verdict.error

    def wake_rate(self, gate: str | None = None) -> float | None:
        return _share(self._woke[gate or self.judge], self.judged)

    def recall(self, gate: str | None = None) -> float | None:
        return _share(self._caught[gate or self.judge], self.answered)

    def recall_in_silence(self, gate: str | None = None) -> float | None:
        return _share(self._caught_in_silence[gate or self.judge], self.answered_in_silence)

    def heading(self) -> str:
        text = f"{self.title}: {self.judged:,} judged"
        if self.answered:
            text += f", {self.answered:,} of them answered in the log"
            text += f" ({self.answered_in_silence:,} while silent and unnamed)"
        return text

    def table(self) -> Table:
        """Return the figures under a header. Recall is left out where the log has no labels."""
        rows = [["Gate", "Wake rate", "Recall", "Recall, silent and unnamed"]]
        for gate in (self.judge, MENTION_ONLY, RECENT_SPEAKER):
            shares = (self.wake_rate(gate), self.recall(gate), self.recall_in_silence(gate))
            rows.append([gate, *map(percent, shares)])
        return rows if self.answered else [row[:2] for row in rows]

    def notes(self) -> Iterator[str]:
        if not self.judged:
            return
        yield ", ".join(f"{count:,} {name}" for name, count in self.dispositions.most_common())
        yield from (
            f"{name} {gloss}" for name, gloss in _GLOSSES.items() if self.dispositions[name]
        )
        missed = self.answered - self._caught[self.judge]
        yield f"Wakes: {self._woke[self.judge]:,}" + (
            f"; answered in the log but slept through: {missed:,}" if self.answered else ""
        )
        yield (
            f"The wakes would give the agent about {self.wake_tokens:,} tokens of snapshot and"
            " profile, beside its own prompt"
        )
        usage, median = self.usage, statistics.median(self._milliseconds)
        yield (
            f"Attention took {usage.input_tokens:,} input and {usage.output_tokens:,} output"
            f" tokens, and a median of {median:,.2f} ms a judgment"
        )
        if self.errors:
            yield f"{self.errors:,} judgments failed; the last with {self.last_error}"
        if not self.answered:
            yield "No recall: the log has no reply link from this seat to a judged message"
        if self.caveat:
            yield self.caveat

    def lines(self) -> list[str]:
        body = [*aligned(self.table()), *self.notes()] if self.judged else []
        return [self.heading(), *(f"  {line}" for line in body)]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """Format a table with the first column to the left, and the numbers to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


class _Mark(NamedTuple):
    agent: str
    disposition: str
    woke: bool
    was_answered: bool
    why: str

    @property
    def missed(self) -> bool:
        return self.was_answered and not self.woke


_Row = tuple[Message, list[_Mark]]


class Timeline:
    """Collects verdicts into one HTML page, which holds no script and loads nothing."""

    def __init__(self, log: Log, seats: Sequence[ReplaySeat], title: str) -> None:
        self._log = log
        self._title = title
        self._seated = {(seat.room, seat.identity.actor_id) for seat in seats}
        self._marks: dict[tuple[str, str], list[_Mark]] = defaultdict(list)
        self._is_cut = False

    def add(self, verdict: Verdict) -> None:
        moment = verdict.moment
        key = (moment.room, moment.message.id)
        if key not in self._marks and len(self._marks) >= MAX_MESSAGES:
            self._is_cut = True
            return
        why = verdict.error or "; ".join(verdict.reasons)
        self._marks[key].append(
            _Mark(
                moment.seat.name, verdict.disposition, verdict.woke, bool(moment.was_answered), why
            )
        )

    def page(self, tallies: Sequence[Tally]) -> str:
        return "\n".join(self._parts(tallies)) + "\n"

    def _parts(self, tallies: Sequence[Tally]) -> Iterator[str]:
        style = files(__package__).joinpath("timeline.css").read_text(encoding="utf-8")
        yield '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield f"<title>Replay of {_text(self._title)}</title><style>{style}</style></head><body>"
        yield f"<h1>Replay of {_text(self._title)}</h1>"
        yield from map(_summary, tallies)
        if self._is_cut:
            yield f"<p>This page ends after {MAX_MESSAGES:,} messages. The figures cover all.</p>"
        for name, label in _FILTERS.items():
            checked = " checked" if name == "all" else ""
            yield f'<input type="radio" name="show" id="{name}"{checked}>'
            yield f'<label for="{name}">{label}</label>'
        yield "<main>"
        for number, (room, rows) in enumerate(self._rooms().items()):
            yield f"<section><h2>{_text(self._log.places[room].name or room)}</h2>"
            yield _overview(number, rows)
            yield "<ol>"
            yield from (self._row(f"m{number}-{n}", room, *row) for n, row in enumerate(rows))
            yield "</ol></section>"
        yield "</main></body></html>"

    def _rooms(self) -> dict[str, list[_Row]]:
        """In each room, the stretch that was judged and a little around it."""
        rooms: dict[str, list[_Row]] = defaultdict(list)
        for record in self._log.records:
            room, message = record.room, record.new_message
            if message and any(record.reaches(actor_id) for _, actor_id in self._seated):
                rooms[room].append((message, self._marks.get((room, message.id), [])))
        return {
            room: rows[max(0, judged[0] - _CONTEXT_MESSAGES) : judged[-1] + 1 + _CONTEXT_MESSAGES]
            for room, rows in rooms.items()
            if (judged := [index for index, (_, marks) in enumerate(rows) if marks])
        }

    def _row(self, anchor: str, room: str, message: Message, marks: list[_Mark]) -> str:
        author = message.author_id
        classes = {
            "own": not self._seated.isdisjoint({(None, author), (room, author)}),
            "woke": any(mark.woke for mark in marks),
            "missed": any(mark.missed for mark in marks),
        }
        has_names = len(self._seated) > 1
        shown = [mark for mark in marks if mark.woke or mark.missed or len(marks) <= 2]
        return (
            f'<li id="{anchor}" class="{" ".join(name for name in classes if classes[name])}">'
            f'<time title="{_text(message.id)}">{self._time(message)}</time>'
            f"<b><bdi>{_text(next(iter(self._log.names[author]), author))}</bdi></b>"
            f'<p dir="auto">{_text(shorten(message.text, _MAX_CHARACTERS))}</p>'
            f"<div>{''.join(_badge(mark, has_names) for mark in shown)}</div></li>"
        )

    def _time(self, message: Message) -> str:
        try:
            moment = datetime.fromtimestamp(seconds_of(message.timestamp) or float("nan"), UTC)
        except (ValueError, OverflowError, OSError):
            return ""
        return moment.strftime("%Y-%m-%d %H:%M" if self._log.has_dates else "%H:%M")


def _summary(tally: Tally) -> str:
    header, *rows = tally.table()
    cells = ["".join(f"<th>{_text(cell)}</th>" for cell in header)]
    cells += ["".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows]
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    notes = "<br>".join(map(_text, tally.notes()))
    return f"<header><h2>{_text(tally.heading())}</h2><table>{table}</table><p>{notes}</p></header>"


def _overview(room_number: int, rows: list[_Row]) -> str:
    """A bar for each stretch of the room, as high as its wake rate, that links to the stretch."""
    step, bars = -(-len(rows) // _BARS), []
    for start in range(0, len(rows), step):
        marks = [mark for _, marks in rows[start : start + step] for mark in marks]
        woke, missed = sum(mark.woke for mark in marks), sum(mark.missed for mark in marks)
        bars.append(
            f'<a href="#m{room_number}-{start}" class="{"missed" if missed else ""}"'
            f' title="woke for {woke} of {len(marks)}, missed {missed}">'
            f'<i style="height:{woke / max(1, len(marks)):.0%}"></i></a>'
        )
    return f'<nav aria-label="Wake rate over time">{"".join(bars)}</nav>'


def _badge(mark: _Mark, has_name: bool) -> str:
    name = f"<bdi>{_text(mark.agent)}</bdi> " if has_name else ""
    title = (
        f' title="{mark.disposition} {gloss}"' if (gloss := _GLOSSES.get(mark.disposition)) else ""
    )
    answer = " <em>missed</em>" if mark.missed else " <u>answered</u>" if mark.was_answered else ""
    return (
        f'<span>{name}<strong class="{mark.disposition.lower()}"{title}>{mark.disposition}</strong>'
        f"{answer} <small>{_text(shorten(mark.why, 300))}</small></span>"
    )


def _text(text: str) -> str:
    return html.escape(visible(text, keep="\n\t"))
