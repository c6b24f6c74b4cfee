"""The contract's eight scenarios, each in a room of its own, through the installed command."""

import json

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from nunchi_actors.contract import STAGES, check
from tests.cli.stage import COMMAND, OFF, Stage, agent, line
from tests.support.needs import shared

WAKE = {"disposition": "WAKE"}
CLOSE_CALL = {"PASS": 0.52, "ACK": 0, "ASK": 0, "SPEAK": 0.48}
SUPPRESS = {"disposition": "SUPPRESS", "confidence": 0.95, "reasons": ["build noise"]}
MARGIN = {"disposition": "SUPPRESS", "legacy_verdict_confidences": CLOSE_CALL}
CRASH = {"crash": "the judge is on fire"}

# Room: its script, and then the wake source, sends, stages and outcome that it must give.
SCENARIOS = {
    "suppress": ({"attention": SUPPRESS}, None, 0, 2, "suppressed"),
    "contribute": ({"attention": WAKE}, "WAKE", 1, 4, "sent"),
    "quiet": ({"participant": {"kind": "silence"}}, "WAKE", 0, 3, "silent"),
    "classifier-defer": ({"attention": {"disposition": "DEFER"}}, "DEFER", 1, 4, "sent"),
    "margin-defer": ({"attention": MARGIN}, "DEFER", 1, 4, "sent"),
    "bypass": ({"attention": SUPPRESS}, "PREATTENTION_BYPASS", 1, 4, "sent"),
    "fall-back": ({"attention": CRASH}, "ERROR_FALLBACK", 1, 4, "sent"),
    "no-wake": ({"attention": CRASH}, None, 0, 2, "error"),
}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    def seated(*rooms):
        return f'kind = "stdio"\nrooms = {json.dumps(rooms)}'

    stage = Stage(
        tmp_path_factory.mktemp("scenarios"),
        agent("vigil", seated(*SCENARIOS.keys() - {"bypass", "no-wake"}), COMMAND),
        agent("eager", seated("bypass"), OFF),
        agent("wary", seated("no-wake"), COMMAND + 'error_action = "NO_WAKE"'),
    )
    lines = [line(f"in-{room}", room, **script) for room, (script, *_) in SCENARIOS.items()]
    stage.done = stage.run("run", lines=lines)
    stage.rows, stage.documents = stage.turns(), stage.receipts()
    return stage


@pytest.mark.parametrize("room", SCENARIOS)
def test_scenario(played, room):
    _, source, sends, stages, outcome = SCENARIOS[room]
    [turn] = (row for row in played.rows if row["room"] == room)
    receipts = [r for r in played.documents if r["request_id"] == turn["request_id"]]
    wakes = [call["wake"] for call in played.calls() if call["wake"]["room"]["id"] == room]
    posts = [post for post in played.done.rows if post["room"] == room]

    assert (turn["trigger_event_id"], turn["outcome"]) == (f"in-{room}", outcome)
    assert tuple(receipt["stage"] for receipt in receipts) == STAGES[:stages]
    assert [wake["attention"]["source"] for wake in wakes] == ([source] if source else [])
    assert [(post["origin_event_id"], post["text"]) for post in posts] == [
        (f"in-{room}", "hello")
    ] * sends
    assert played.done.stderr.count(f"in {room} on in-{room}: {outcome}") == 1


def emitted(played):
    return [
        *(("attention-request", call["request"]) for call in played.calls("attention")),
        *(("participant-wake", call["wake"]) for call in played.calls()),
        *(("attention-receipt", receipt) for receipt in played.documents),
    ]


def test_the_documents_agree_with_each_other(played):
    check({"schema": schema, "document": document} for schema, document in emitted(played))
    assert played.run("verify").stdout.startswith("ok: ")


def test_the_documents_fit_the_published_schemas(played):
    schemas = {
        path.name.removesuffix(".schema.json"): json.loads(path.read_text())
        for path in shared("contract/schemas").iterdir()
    }
    registry = Registry().with_resources(
        (schema["$id"], Resource.from_contents(schema)) for schema in schemas.values()
    )
    documents = emitted(played)
    assert len(documents) == 7 + 6 + 27
    for name, document in documents:
        Draft202012Validator(schemas[name], registry=registry).validate(document)


@pytest.mark.parametrize(
    ("room", "phrases"),
    [
        ("suppress", ["suppressed", "said SUPPRESS", "because: build noise"]),
        ("margin-defer", ["said SUPPRESS, widened to DEFER", 'wrote "hello"', "delivery sent"]),
        ("fall-back", ["the judge is on fire", "woken by ERROR_FALLBACK"]),
    ],
)
@pytest.mark.slow
def test_why_gives_the_reason(played, room, phrases):
    story = played.run("why", f"in-{room}", "--agent", "vigil").stdout
    assert [phrase for phrase in phrases if phrase not in story] == []


def test_a_decision_gives_its_cause_once(played):
    [decision] = (row for row in played.done.stderr.splitlines() if "on in-no-wake" in row)
    assert decision.count("the judge is on fire") == 1


def test_the_listings_for_people_have_a_line_for_each_record(played):
    assert len(played.run("turns").stdout.splitlines()) == 1 + len(SCENARIOS)
    assert len(played.run("receipts").stdout.splitlines()) == len(played.documents)
    assert played.turns("--last", "1") == played.rows[-1:]
