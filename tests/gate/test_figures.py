"""The figures of docs/attention.md hold on the development logs, through the replay's own path."""

import statistics

import pytest

from nunchi_actors.evaluation.figures import measure
from nunchi_actors.evaluation.logs import read_log
from nunchi_actors.evaluation.replay.report import MENTION_ONLY, RECENT_SPEAKER
from tests.support.needs import shared


@pytest.mark.parametrize(
    ("threshold", "recall", "wake_rate", "in_silence"),
    [("default", 0.95, 0.38, 0.6), ("thrifty", 0.90, 0.22, 0.3)],
)
@pytest.mark.slow
async def test_targets(threshold, recall, wake_rate, in_silence):
    tally, chances = await measure(read_log(shared("data/irc/dev.jsonl.gz")), threshold)
    assert (tally.judged, tally.answered, tally.errors) == (22_264, 1_047, 0)
    assert tally.recall() >= recall and tally.wake_rate() <= wake_rate
    assert tally.recall_in_silence() >= in_silence
    assert tally.recall(MENTION_ONLY) == pytest.approx(0.428, abs=0.005)
    assert tally.wake_rate(RECENT_SPEAKER) == pytest.approx(0.314, abs=0.005)
    given, answered = map(statistics.fmean, zip(*chances, strict=True))
    assert given == pytest.approx(answered, rel=0.2)
