"""`python -m nunchi_actors.evaluation.figures LOG`: the local gate's figures on a labelled log."""

import argparse
import statistics
import sys
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

import trio
from attrs import evolve

from nunchi_actors.contract import AttentionRequest
from nunchi_actors.errors import NunchiError
from nunchi_actors.models.local import LocalGate
from nunchi_actors.models.local.gate import Threshold
from nunchi_actors.models.local.reply_model import shipped
from nunchi_actors.models.local.wording import has_question_mark

from .logs import Log, read_log
from .logs.log import Key
from .replay.judging import ReplayJudge, Verdict, replay
from .replay.moments import moments, regulars, seat_named
from .replay.report import Tally, aligned, percent

_BANDS = (0, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_TIMED = 1000
_PASSES = 5


async def measure(
    log: Log, threshold: Threshold, *, topics: Sequence[str] = (), rooms: str = ""
) -> tuple[Tally, list[tuple[float, bool]]]:
    """Replay the regulars. Return the tally, and each chance given with what really happened."""
    seats, chances = [seat for seat in regulars(log) if str(seat.room).startswith(rooms)], []
    tally = Tally(f"{len(seats)} regulars", f"local, {threshold}" + ", topics" * bool(topics))

    def record(verdict: Verdict) -> None:
        tally.add(verdict)
        if (sure := verdict.confidence) is not None:
            chances.append((sure if verdict.woke else 1 - sure, bool(verdict.moment.was_answered)))

    await replay(
        moments(log, seats),
        dict.fromkeys(seats, ReplayJudge(LocalGate(threshold, topics=topics))),
        record,
    )
    return tally, chances


def newcomers_questions(log: Log, rooms: str = "") -> set[Key]:
    """Find each first message of a person that has a question mark and opens with nobody's name."""
    speakers: dict[str, set[str]] = defaultdict(set)
    found = set()
    for room, message in log.messages():
        opening = message.text.partition(" ")[0].rstrip(":,")
        is_open = has_question_mark(message.text) and opening not in speakers[room]
        if is_open and room.startswith(rooms) and message.author_id not in speakers[room]:
            found.add((room, message.id))
        speakers[room].add(message.author_id)
    return found


async def measure_subject(log: Log, topics: Sequence[str], rooms: str = "") -> Tally:
    """Put the newcomers' questions to an agent with these topics, which has never spoken."""
    seat, questions = seat_named(log, "an-agent-on-trial"), newcomers_questions(log, rooms)
    tally = Tally("Newcomers' questions", "local")
    walk = moments(log, [seat], is_wanted=lambda _, room, message: (room, message.id) in questions)
    await replay(walk, {seat: ReplayJudge(LocalGate(topics=topics))}, tally.add)
    return tally


def calibration(chances: list[tuple[float, bool]]) -> Iterator[list[str]]:
    """Yield a table that compares the chances given with the shares answered."""
    yield ["Chance given", "Decisions", "Mean chance", "Answered"]
    for band, (low, high) in enumerate(pairwise(_BANDS), 1):
        if inside := [pair for pair in chances if bisect(_BANDS, pair[0]) == band]:
            means = (statistics.fmean(column) for column in zip(*inside, strict=True))
            yield [f"{low:.1%} to {high:.1%}", f"{len(inside):,}", *map(percent, means)]


def timing(log: Log) -> Iterator[str]:
    """Time a judgment with one message unread, as in a live room, and with all unread."""
    seat = evolve(regulars(log)[0], room=None)
    requests = [moment.request for moment in islice(moments(log, [seat]), _TIMED)]
    for label, is_cold in (("one new message", False), ("all of the snapshot unread", True)):
        # The quickest of several passes leaves out what other processes cost.
        passes = [list(_milliseconds(requests, is_cold=is_cold)) for _ in range(_PASSES)]
        cuts = statistics.quantiles(map(min, zip(*passes, strict=True)), n=100)
        yield f"{label}: median {cuts[49]:.2f} ms, 99th percentile {cuts[98]:.2f} ms"


def _milliseconds(requests: list[AttentionRequest], *, is_cold: bool) -> Iterator[float]:
    gate = LocalGate()
    for request in requests:
        if is_cold or request is requests[0]:
            shipped().reader.forget()
        started = time.thread_time()
        gate.judge(request)
        yield (time.thread_time() - started) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the local gate on a log with replies.")
    parser.add_argument("log", type=Path)
    parser.add_argument("--rooms", default="", help="only the rooms whose ids start with this")
    parser.add_argument("--topic", action="append", default=[], help="also measure with topics")
    options = parser.parse_args()
    try:
        trio.run(_report, read_log(options.log), options.topic, options.rooms)
    except NunchiError as error:
        sys.exit(f"error: {error}")


async def _report(log: Log, topics: Sequence[str], rooms: str) -> None:
    default, chances = await measure(log, "default", rooms=rooms)
    if not default.answered:
        raise NunchiError("the log has too few reply links to measure recall")
    others = [await measure(log, "thrifty", rooms=rooms)]
    if topics:
        others.append(await measure(log, "default", topics=topics, rooms=rooms))
    header, first, *baselines = default.table()
    rows = [header, first, *(tally.table()[1] for tally, _ in others), *baselines]
    print(default.heading(), *aligned(rows), sep="\n")
    if topics:
        asked = await measure_subject(log, topics, rooms)
        print(f"\n{asked.heading()}, and {percent(asked.wake_rate())} woke the agent")
    print("", *aligned(list(calibration(chances))), "", *timing(log), sep="\n")


if __name__ == "__main__":
    main()
