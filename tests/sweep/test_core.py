"""The real core, under every fault."""

import json
import subprocess
import sys

import pytest
from attrs import evolve

from nunchi_actors.rules import news
from nunchi_actors.testing import FAULTS, Fault, replay, sweep
from tests.support.needs import ROOT

from .scenarios import SCENARIOS, approved, expansion, mcp_seat, post
from .sizes import IS_FULL

full_only = pytest.mark.skipif(not IS_FULL, reason="set NUNCHI_FULL_SWEEP=1 for the full sweep")

WHOLE = ("post", "approved")  # Swept at every step. The others are sampled, under several seeds.
SHARE = 420
TOTAL = 10_000


@pytest.fixture
def count(request, tmp_path_factory):
    """Pool the items' schedules, across processes. The last item to end checks the total."""
    base = tmp_path_factory.getbasetemp()
    pool = (base.parent if hasattr(request.config, "workerinput") else base) / "schedules"
    pool.mkdir(exist_ok=True)

    def add(schedules):
        part = pool / request.node.name
        part.write_text("\n".join(schedules))
        part.rename(part.with_suffix(".done"))
        parts = list(pool.glob("*.done"))
        if len(parts) == len(WHOLE) + len(SCENARIOS):
            distinct = {digest for each in parts for digest in each.read_text().split()}
            print(f"{len(distinct)} distinct schedules in all")
            assert len(distinct) >= TOTAL

    return add


def seeds_of(name):
    """No two scenarios share a seed, so that their common beginning is scheduled differently."""
    first = 100 * (1 + list(SCENARIOS).index(name))
    return range(first, first + 100)


@pytest.mark.skipif(IS_FULL, reason="the full sweep covers it")
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_sample_of_faults(name):
    sweep(SCENARIOS[name], seeds=seeds_of(name)[:1], every=140)


@full_only
@pytest.mark.parametrize("name", WHOLE)
def test_every_fault_at_every_step(name, count):
    report = sweep(SCENARIOS[name], seeds=seeds_of(name)[-1:])
    assert report.runs.keys() >= FAULTS.keys() - {"delete-oldest"}  # It needs a second event.
    count(report.schedules)


@full_only
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_share_of_ten_thousand_schedules(name, count):
    schedules, seeds = set(), iter(seeds_of(name)[:-1])
    while len(schedules) < SHARE:
        schedules |= sweep(SCENARIOS[name], seeds=[next(seeds)], every=19).schedules
    count(schedules)


def test_a_cited_message_can_be_deleted_at_any_step():
    sweep(expansion, faults=["delete-oldest"], seeds=4 if IS_FULL else 1)


def test_an_mcp_client_can_go_away_at_any_step():
    gone = Fault(name="client-gone", strike=lambda world: world.fixture.go_away())
    sweep(mcp_seat, faults=[gone], seeds=3 if IS_FULL else 1, every=1 if IS_FULL else 5)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_strikes_a_turn(fault):
    """In the middle of the participant's call, or as soon after it as the fault can."""
    step = next(line.step for line in replay(expansion).trace if "typing begins" in line.text)
    assert replay(expansion, fault=fault, step=step).fault == fault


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


def test_its_ticket_alone_stops_the_turn_that_follows_a_delete(monkeypatch):
    """Observation is made to forget every stop, so only scopes are left to enforce it."""

    def after_the_delete(world):
        return world.history.step if world.history.disturbed and world.is_open else None

    monkeypatch.setitem(news._TRANSITIONS, "stopped", lambda state, _: state)
    cancel = evolve(FAULTS["cancel"], occasion=after_the_delete)
    sweep(SCENARIOS["deleted_beside_other_news"], faults=[cancel], seeds=3 if IS_FULL else 1)
