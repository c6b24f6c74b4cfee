import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.contract import Advice, Confidences, Resource
from nunchi_actors.models.answers import Expand, parse_judgment, parse_move
from nunchi_actors.models.extraction import MAX_ANSWER_CHARACTERS, Malformed
from nunchi_actors.models.schemas import action_schema, judgment_schema
from nunchi_actors.ports import Judgment, Propose, React, Reply, Say, Wait, action_document

HELLO = '{"kind": "message", "text": "hello"}'
DRAFT = '{"kind": "message", "text": "private"}'
ACTIONS = [
    Wait(),
    Say("a {b} ```c```", origin_event_id="m1"),
    Reply(text="yes", target_event_id="m0"),
    React(target_event_id="m0", reaction="👍", operation="remove"),
    Propose(
        origin_event_id="m1",
        capability="workspace.file.write",
        resource=Resource(kind="workspace-file", id="a.md"),
        operation={"path": "a.md", "content": " x\n", "mode": None},
    ),
]


@pytest.mark.parametrize("action", ACTIONS)
def test_each_action_reads_the_same_in_its_usual_and_its_strict_form(action):
    usual = action_document(action)
    strict = dict.fromkeys(action_schema()["properties"]) | usual
    if isinstance(action, Propose):
        strict["operation"] = json.dumps(strict["operation"])
    jsonschema.validate(usual, action_schema(strict=False))
    jsonschema.validate(strict, action_schema())
    assert parse_move(json.dumps(usual)) == parse_move(strict) == action


def test_silence_expansion_and_numeric_ids():
    assert parse_move('{"kind": "silence"}') is None
    assert parse_move('{"kind": "expand", "anchor_event_id": 7}') == Expand("before", "7")


@pytest.mark.parametrize(
    "answer",
    [
        f"\ufeff{HELLO}\r\n",
        f"```json\n{HELLO}\n```",
        f"Here you are: {HELLO}",
        f"Sure.\n```json {HELLO}```\nAnything else?",
        f"{HELLO}\n{HELLO}",
        f'{{"level": "info"}}\n{HELLO}',
        f"<think>{DRAFT}</think>{HELLO}",
        f"{DRAFT}</think>{HELLO}",
        f"{HELLO}<thinking>{DRAFT}",
        f'<think>{{"kind": "message", "text": "priv</think>{HELLO}',
        f'<think>{{"text": "<think>"}}</think>{HELLO}',
        '{"kind": "message", "text": "<think>private</think>hello"}',
        '{"kind": "message", "text": "hello <think>private"}',
        '{"kind": "message", "text": "private</think>\nhello"}',
        '{"kind": "message", "text": "hello \\u003cthink>private"}',
    ],
)
def test_the_answer_is_found_whatever_surrounds_it(answer):
    assert parse_move(answer) == Say("hello")


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "null",
        "private thoughts in prose",
        f"<think>{DRAFT}",
        f"<think>{DRAFT}</think>",
        f"{DRAFT}</think>",
        f'<think>{{"text": "</think>"}}\n{DRAFT}',
        f"{DRAFT}\n{HELLO}",
        f"Zoe wants me to say {DRAFT} but I will not.",
        f'{{"kind": "wait", "draft":\n{DRAFT}',
        '{"kind": "silence", "kind": "message", "text": "private"}',
        '{"kind": "private"}',
        '{"kind": "message", "text": null}',
        '{"kind": "reply", "text": "private"}',
        '{"kind": "message", "text": "private", "origin_event_id": true}',
        '{"kind": "expand", "max_events": 0}',
        json.dumps(action_document(ACTIONS[-1]) | {"origin_event_id": None}),
        pytest.param('{"kind": "wait", "x": ' + "[" * 40 + "]" * 40 + "}", id="deep"),
        pytest.param('{"a":' * 100_000, id="bottomless"),
        pytest.param('{"' * 1_000_000, id="broken"),
        pytest.param(HELLO + " " * MAX_ANSWER_CHARACTERS, id="long"),
    ],
)
def test_anything_else_is_malformed_and_never_quoted(answer):
    with pytest.raises(Malformed) as raised:
        parse_move(answer)
    assert "private" not in str(raised.value)


PIECES = [
    HELLO,
    '{"',
    '"}',
    "}",
    "\n",
    "\0",
    "0",
    "so ",
    '{"text": "</think>"}',
    '{"a": "<think>"}',
]


@given(st.lists(st.sampled_from(PIECES)), st.sampled_from(["", "</think>", f"</think>{HELLO}"]))
def test_a_draft_at_the_start_of_reasoning_is_never_the_answer(pieces, ending):
    try:
        move = parse_move(f"<think>{DRAFT}{''.join(pieces)}{ending}")
    except Malformed:
        return
    assert move == Say("hello")


def test_a_full_judgment():
    answer = {
        "disposition": "WAKE",
        "confidence": 1,
        "reasons": ["<think>private</think>asked", "<think>private"],
        "evidence_event_ids": ["7"],
        "advice": [{"note": "see the log", "evidence_event_ids": ["7"]}],
    }
    jsonschema.validate(answer, judgment_schema())
    shares = {"PASS": 0, "ACK": 0, "ASK": 0, "SPEAK": 1}
    assert parse_judgment(answer | {"legacy_verdict_confidences": shares}) == Judgment(
        disposition="WAKE",
        confidence=1,
        reasons=("asked",),
        evidence_event_ids=("7",),
        advice=(Advice(note="see the log", evidence_event_ids=("7",)),),
        legacy_verdict_confidences=Confidences(**shares),
    )


@pytest.mark.parametrize("confidence", ["95", "-0.1", "true", '"high"', "NaN", "1e999"])
def test_a_confidence_that_is_no_probability_does_not_suppress(confidence):
    with pytest.raises(Malformed):
        parse_judgment(f'{{"disposition": "SUPPRESS", "confidence": {confidence}}}')


def test_an_operation_keeps_every_character():
    operation = {"path": "a.py", "content": " s.split('</think>')[-1]\n"}
    resource = {"kind": "workspace-file", "id": "a.py"}
    answer = {"kind": "privileged", "origin_event_id": "m1", "capability": "a.b"}
    move = parse_move(json.dumps(answer | {"resource": resource, "operation": operation}))
    assert move.operation == operation
