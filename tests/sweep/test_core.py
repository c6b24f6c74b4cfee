"""The real core, under every fault."""

import json
import subprocess
import sys

import pytest

from nunchi_actors.testing import FAULTS, replay, sweep
from tests.support.needs import ROOT

from .scenarios import SCENARIOS, approved, post
from .sizes import IS_FULL

full_only = pytest.mark.skipif(not IS_FULL, reason="set NUNCHI_FULL_SWEEP=1 for the full sweep")

# Test items can run in different processes, so each proves its own share of the total.
TOTAL_SCHEDULES = 10_000
WHOLE_SCENARIOS = ("post", "approved")
WHOLE_SHARE = 750
SHARE = -(-(TOTAL_SCHEDULES - len(WHOLE_SCENARIOS) * WHOLE_SHARE) // len(SCENARIOS))


def seeds_of(name):
    """No two scenarios share a seed, so that their common beginning is scheduled differently."""
    first = 100 * (1 + list(SCENARIOS).index(name))
    return range(first, first + 100)


@pytest.mark.skipif(IS_FULL, reason="the full sweep covers it")
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_sample_of_faults(name):
    sweep(SCENARIOS[name], seeds=seeds_of(name)[:1], every=100)


@full_only
@pytest.mark.parametrize("name", WHOLE_SCENARIOS)
def test_every_fault_at_every_step(name, record_property):
    report = sweep(SCENARIOS[name], seeds=seeds_of(name)[-1:])
    record_property("schedules", len(report.schedules))
    print(report)
    assert report.runs.keys() == FAULTS.keys()
    assert len(report.schedules) >= WHOLE_SHARE


@full_only
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_share_of_ten_thousand_schedules(name, record_property):
    schedules, seeds = set(), iter(seeds_of(name)[:-1])
    while len(schedules) < SHARE:
        schedules |= sweep(SCENARIOS[name], seeds=[next(seeds)], every=13).schedules
    record_property("schedules", len(schedules))
    print(len(schedules), "distinct schedules")


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_strikes_a_turn(fault):
    """In the middle of the participant's call, or as soon after it as the fault can."""
    step = next(line.step for line in replay(post).trace if line.text.endswith("typing begins"))
    assert replay(post, fault=fault, step=step).fault == fault


def traces():
    runs = [
        replay(scenario, seed=seed, fault=fault, step=step)
        for scenario in (approved, SCENARIOS["queued"])
        for seed, fault, step in ((1, "kill-observation", 90), (2, "journal-commit", 70))
    ]
    return [[str(run), run.digest] for run in runs]


def test_a_seed_gives_the_same_trace_in_another_process():
    program = "import json; from tests.sweep.test_core import traces; print(json.dumps(traces()))"
    other = subprocess.run(
        [sys.executable, "-c", program],
        env={"PYTHONHASHSEED": "7"},
        cwd=ROOT,
        capture_output=True,
        check=True,
    )
    assert json.loads(other.stdout) == traces()


def test_seeds_give_different_schedules():
    assert len({replay(post, seed=seed).digest for seed in range(4)}) == 4
