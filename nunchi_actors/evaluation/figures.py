"""`python -m nunchi_actors.evaluation.figures LOG`: the local gate's figures on a labelled log."""

import argparse
import statistics
import sys
import time
from bisect import bisect
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import trio
from attrs import evolve

from nunchi_actors.contract import AttentionRequest
from nunchi_actors.errors import NunchiError
from nunchi_actors.models.local import LocalGate
from nunchi_actors.models.local.gate import Threshold
from nunchi_actors.models.local.reply_model import shipped

from .logs import Log, read_log
from .replay.judging import ReplayJudge, Verdict, replay
from .replay.moments import moments, regulars
from .replay.report import Tally, aligned, percent

_BANDS = (0, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
_TIMED = 1000
_PASSES = 5


async def measure(log: Log, threshold: Threshold) -> tuple[Tally, list[tuple[float, bool]]]:
    """Replay the regulars. Return the tally, and each chance given with what really happened."""
    seats, chances = regulars(log), []
    tally = Tally(f"{len(seats)} regulars", f"local, {threshold}")

    def record(verdict: Verdict) -> None:
        tally.add(verdict)
        if (sure := verdict.confidence) is not None:
            chances.append((sure if verdict.woke else 1 - sure, bool(verdict.moment.was_answered)))

    await replay(
        moments(log, seats), dict.fromkeys(seats, ReplayJudge(LocalGate(threshold))), record
    )
    return tally, chances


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
    try:
        log = read_log(parser.parse_args().log)
    except NunchiError as error:
        sys.exit(f"error: {error}")
    default, chances = trio.run(measure, log, "default")
    if not default.answered:
        sys.exit("error: the log has too few reply links to measure recall")
    thrifty, _ = trio.run(measure, log, "thrifty")
    header, first, *baselines = default.table()
    print(default.heading(), *aligned([header, first, thrifty.table()[1], *baselines]), sep="\n")
    print("", *aligned(list(calibration(chances))), "", *timing(log), sep="\n")


if __name__ == "__main__":
    main()
