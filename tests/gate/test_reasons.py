"""The gate says why in words, and only what moved its estimate."""

import re

import pytest
from attrs import evolve

from nunchi_actors.models.local import LocalGate
from nunchi_actors.models.local.reasons import explain
from nunchi_actors.models.local.reply_model import features, shipped
from nunchi_actors.models.local.talk import Talk

from .rooms import BUSY, request, say

HELPED = [*BUSY, "zoe: the backup job hangs", "me: zoe, restart the scheduler", *BUSY[2:4]]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([*BUSY, "tom: priya, did you pay?"], "addressed to priya"),
        ([*BUSY, say("tom: did you pay?", reply_to_event_id="m13")], "addressed to priya"),
        ([*BUSY, "tom: xavier: did you pay?"], "addressed to somebody else"),
        ([*BUSY, "iker: they look fine"], "iker and marta are talking to each other"),
        ([*BUSY, "zoe: lol"], "nothing is asked"),
        ([*BUSY, "zoe: how do I restart the backup job?"], "a question to nobody in particular"),
        ([*HELPED, "zoe: it still hangs"], "zoe and the agent have been talking"),
    ],
    ids=range(7),
)
def test_the_reason_comes_first_and_the_chance_is_a_detail(lines, reason):
    given, detail = LocalGate().judge(request(lines)).reasons
    assert given == reason
    assert re.match(r"\d+\.\d% likely", detail)


def test_a_bots_higher_threshold_is_named_where_it_decided():
    lines = ["tom: merging the docs branch", "lena: ok", "ci: build 411 passed in 3m 02s"]
    assert LocalGate().judge(request(lines, bots=["ci"])).reasons[0].startswith("a bot's message")


def test_a_true_fact_that_the_trees_ignored_is_not_given():
    talk = Talk(request([*BUSY, "tom: priya, did you pay?"]), shipped().reader)
    indifferent, index = evolve(shipped(), trees=[-6.0]), len(talk.lines) - 1
    seen = features(talk, index)
    reason = explain(indifferent, talk, index, seen, indifferent.chance(seen), wakes=False)
    assert reason == "nothing points to the agent"
