"""Runs a replay, and prints its rows, its progress bar, its summary and its timeline."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nunchi_actors.cli.output import complain, inert, say
from nunchi_actors.cli.phrases import count
from nunchi_actors.cli.progress import progress_bar
from nunchi_actors.cli.redaction import redact
from nunchi_actors.cli.signals import run_until_signalled
from nunchi_actors.contract import Message
from nunchi_actors.errors import NunchiError
from nunchi_actors.evaluation.files import check_writable, write_whole
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.evaluation.replay.judging import Verdict, replay
from nunchi_actors.evaluation.replay.moments import ReplaySeat, count_moments, moments
from nunchi_actors.evaluation.replay.report import Tally, Timeline
from nunchi_actors.rules.text import shorten

from .seating import Seating


def run_replay(
    log: Log,
    title: str,
    seating: Seating,
    is_wanted: Callable[[ReplaySeat, str, Message], bool],
    *,
    jobs: int,
    html: Path | None,
    as_json: bool,
) -> None:
    """Judge the log and print the results, even after an interruption or a failure."""
    if html:
        check_writable(html)
    for note in seating.newcomers.values():
        complain(f"note: {note}")
    for problem in log.omissions.problems:
        complain(f"warning: {problem}")
    seats = list(seating.judges)
    tallies = _tallies(seating)
    timeline = Timeline(log, seats, title) if html else None
    total = count_moments(log, seats, is_wanted)

    def record(verdict: Verdict) -> None:
        tallies[verdict.moment.seat].add(verdict)
        if timeline:
            timeline.add(verdict)
        if as_json:
            print(inert(json.dumps(verdict.row())), flush=True)
        elif (verdict.woke or verdict.missed) and not seating.is_pooled:
            print(inert(_verdict_line(log, verdict, is_named=len(seats) > 1)), flush=True)
        advance()

    async def work() -> None:
        with suppress(BrokenPipeError):  # `head` has had enough, so no more tokens are spent.
            walk = moments(log, seats, seating.viewers.__getitem__, is_wanted)
            await replay(walk, seating.judges, record, jobs=jobs)

    distinct = list(dict.fromkeys(tallies.values()))
    try:
        with progress_bar("Judging", total) as advance:
            has_ended = run_until_signalled(work)
    finally:
        _report(log, distinct, as_json=as_json)
        if html and timeline:
            write_whole(html, redact(timeline.page(distinct)))
            complain(f"the timeline is in {html}")
    if not has_ended:
        complain(f"stopped after {sum(tally.judged for tally in distinct):,} of {total:,}")
        raise KeyboardInterrupt
    if all(tally.errors == tally.judged > 0 for tally in distinct):
        raise NunchiError(f"every judgment failed: {distinct[0].last_error}")


def _tallies(seating: Seating) -> dict[ReplaySeat, Tally]:
    if seating.is_pooled:
        label = next(iter(seating.labels.values()))
        return dict.fromkeys(seating.labels, Tally(count(len(seating.labels), "regular"), label))
    return {
        seat: Tally(seat.name, label, seating.newcomers.get(seat, ""))
        for seat, label in seating.labels.items()
    }


def _report(log: Log, tallies: list[Tally], *, as_json: bool) -> None:
    messages = count(sum(1 for _ in log.messages()), "message")
    read = f"{log.format}: {messages} in {count(len(log.places), 'room')}"
    lines = ["; ".join(filter(None, (read, log.omissions.left_out_phrase)))]
    lines += [line for tally in tallies for line in tally.lines()]
    if as_json:
        complain(*lines)
    say([] if as_json else ["", *lines])


def _verdict_line(log: Log, verdict: Verdict, *, is_named: bool) -> str:
    moment = verdict.moment
    message, place = moment.message, log.places[moment.room]
    author = moment.request.actors[message.author_id].display_name or message.author_id
    parts = [
        "MISS " if verdict.missed else f"{verdict.disposition:<5}",
        f"{moment.seat.name}:" if is_named else "",
        f"#{place.name or place.id}" if len(log.places) > 1 else "",
        f"{message.id} <{author}> {shorten(' '.join(message.text.split()), 100)}",
        f"({shorten(why, 160)})" if (why := verdict.error or "; ".join(verdict.reasons)) else "",
    ]
    return " ".join(part for part in parts if part)
