import math

import pytest

from nunchi_actors import Message, Propose, React, Reaction, Reply, Resource, Say, TurnError
from nunchi_actors.rules.text import visible
from nunchi_actors.rules.vetting import vet

SHOWN = {
    "m1": Message(id="m1", author_id="zoe", text="hi"),
    "r1": Reaction(id="r1", author_id="zoe", target_event_id="m1", reaction="👍"),
}


def proposal(**changes):
    fields = {"origin_event_id": "m1", "capability": "a.b", "operation": {}}
    return Propose(resource=Resource(kind="k", id="i"), **fields | changes)


@pytest.mark.parametrize(
    "text",
    [
        "NO_REPLY",
        " **no_reply**.",
        "[silence]",
        "NO_REPLY\nnothing to add",
        "Nothing to add.\nNO_REPLY",
        "<think>x</think>NO_REPLY",
    ],
)
def test_a_control_word_is_silence(text):
    assert vet(Say(text), SHOWN, "m1") is None


@pytest.mark.parametrize(
    ("text", "posted"),
    [
        ("a<think>b</think>c<thinking>d", "ac"),
        ("draft</think>final", "final"),
        ("<think>a `</think> b`", "b`"),
        ("<think>a<think>b</think>c</think>d", "d"),
        *(
            (text, text)
            for text in [
                "Silence.",
                "It breaks on `</think>`, so wait.",
                "```\n<think>\n```\nis the tag",
                "Use:\nNO_REPLY",
                "Set it to NO_REPLY.",
                '{"kind": "Pod"}',
                "  indented",
            ]
        ),
    ],
)
def test_only_reasoning_is_removed_from_a_post(text, posted):
    assert vet(Say(text), SHOWN, "m1") == Say(posted, origin_event_id="m1")


@pytest.mark.parametrize(
    "action",
    [
        *map(Say, ["", " \u200b\n", "<think>only this", None, "x" * 100_001]),
        Say('{"kind": "silence"}'),
        Say('```json\n{"text": "a \\" b", "kind": "message"}\n```'),
        Say("hi", origin_event_id="unseen"),
        Reply(text="hi", target_event_id="unseen"),
        Reply(text="hi", target_event_id="r1"),
        React(target_event_id="m1", reaction=""),
        proposal(origin_event_id="r1"),
        proposal(capability="write"),
        proposal(operation={"n": math.nan}),
        {"kind": "message"},
    ],
)
def test_a_malformed_action_is_rejected(action):
    with pytest.raises(TurnError):
        vet(action, SHOWN, "m1")


def test_visible_text_cannot_act_on_a_terminal_or_forge_a_line():
    assert visible("é\x1b[2J\r\n\u202e\x9b\ud800") == r"é\x1b[2J\r\n\u202e\x9b\ud800"
