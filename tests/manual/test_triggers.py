"""The examples' agents take any kind of event, and a command's usage is what the manual shows."""

import json
import runpy

import pytest

import nunchi_actors as nunchi
from nunchi_actors.contract import MembershipScope
from nunchi_actors.models.command import Command
from nunchi_actors.participants.command import CommandParticipant
from nunchi_actors.ports.backends import Trigger
from tests.manual.pages import examples, find
from tests.support.needs import ROOT
from tests.support.turns import turn_with

EVENTS = [
    nunchi.Message(id="m1", author_id="zoe", text="is staging up?"),
    nunchi.Reaction(id="r1", author_id="sam", target_event_id="m1", reaction="👍"),
    nunchi.Membership(
        id="j1", scope=MembershipScope(kind="room", id="ops"), subject_actor_id="lee", change="join"
    ),
    nunchi.Message(id="m2", author_id="sam", text=""),
]


async def play(directory, participant, attention=None):
    """The outcome of a turn for each event."""

    async def send(action):
        return nunchi.Delivery(status="sent")

    records = []
    agent = nunchi.Agent(id="vigil", attention=attention, participant=participant, manners=None)
    async with nunchi.open_runtime(directory, on_turn=records.append) as runtime:
        room = await runtime.join(agent, room="ops", send=send)
        for event in EVENTS:
            named = {"zoe": nunchi.Actor(display_name="Zoë")} if event is EVENTS[0] else {}
            await room.observe(event, actors=named)
            await room.wait_idle()
    return [record.outcome for record in records]


async def test_the_trigger_has_the_same_fields_for_every_kind(tmp_path):
    judged, turns = [], []

    async def judge(request):
        judged.append(Trigger.of(request))
        return nunchi.Judgment(disposition="WAKE")

    async def speak(turn):
        turns.append(turn)

    await play(tmp_path, speak, judge)
    assert judged == [turn.trigger for turn in turns]
    assert [(t.id, t.kind, t.text, t.author_id, t.author_name) for t in judged] == [
        ("m1", "message", "is staging up?", "zoe", "Zoë"),
        ("r1", "reaction", "", "sam", "sam"),
        ("j1", "membership", "", "lee", "lee"),
        ("m2", "message", "", "sam", "sam"),
    ]
    assert [[m.id for m in turn.new_messages] for turn in turns] == [["m1"], [], [], ["m2"]]


def test_new_messages_are_those_of_others():
    lines = ("sam", "old"), ("zoe", "a"), ("vigil", "b"), ("zoe", "c")
    turn = turn_with(*lines, new_event_ids=("m2", "m3", "m4"))
    assert [message.text for message in turn.new_messages] == ["a", "c"]


def speaker_in(name):
    if name.endswith(".py"):
        return runpy.run_path(str(ROOT / "docs/examples" / name))["speak"]
    [example], names = find("python", r"^trio\.run\("), {}
    exec(example.text.replace("trio.run(main)", ""), names)
    return names["speak"]


@pytest.mark.parametrize("name", ["embedding.py", "own_capability.py", "embedding.md"])
async def test_an_example_lets_a_reaction_and_a_join_pass(name, tmp_path):
    outcomes = await play(tmp_path, speaker_in(name))
    assert outcomes[1:3] == ["silent", "silent"]
    assert "error" not in outcomes


@examples("json", '"usage"')
async def test_a_commands_usage_is_counted(example):
    shown, turn = json.loads(example.text), turn_with()
    action = await CommandParticipant(Command(["echo", example.text]))(turn)
    assert (action.text, turn.services.spent) == (shown["text"], nunchi.Usage(**shown["usage"]))
