"""Each kind of participant posts only its own words, and a command's judgment has its cost."""

import json

import nunchi_actors as nunchi
from nunchi_actors.models.attention import CommandAttention
from nunchi_actors.models.checking import sample_request
from nunchi_actors.models.command import Command
from nunchi_actors.participants.command import CommandParticipantSettings
from tests.participants.test_command import inputs, scripted
from tests.support.rooms import Scene
from tests.support.turns import setup_in, turn_with


async def test_invented_lines_are_corrected_and_the_agents_name_is_removed(tmp_path):
    texts = ("Done.\nzoe: thanks!", "Vigil: Done.")
    argv = scripted(*(json.dumps({"kind": "message", "text": text}) for text in texts))
    participant = CommandParticipantSettings(argv=argv).build(setup_in(tmp_path), "vigil")
    assert await participant(turn_with()) == nunchi.Say("Done.")
    assert "other people's" in inputs(tmp_path)[1]["correction"]


async def test_a_commands_report_is_posted_after_one_run(tmp_path):
    text = "Score\nzoe: 3"
    argv = scripted(json.dumps({"kind": "message", "text": text}))
    participant = CommandParticipantSettings(argv=argv).build(setup_in(tmp_path), "vigil")
    assert await participant(turn_with()) == nunchi.Say(text)
    assert len(inputs(tmp_path)) == 1


async def test_a_command_may_print_about_its_work_before_its_judgment():
    judge = CommandAttention(Command(["printf", "%s\n", "Loading rules", '{"disposition":"WAKE"}']))
    assert (await judge(sample_request("vigil"))).disposition == "WAKE"


async def test_the_host_removes_the_agents_name(autojump_clock, tmp_path):
    async def speak(turn):
        return nunchi.Say("Vigil: hello")

    async with Scene().open(tmp_path, participant=speak) as scene:
        await scene.turn("m1")
    assert [post.text for post in scene.sent] == ["hello"]


async def test_a_command_reports_what_its_judgment_cost():
    answer = {"disposition": "WAKE", "usage": {"input_tokens": 12, "output_tokens": 3}}
    judge = CommandAttention(Command(["echo", json.dumps(answer)]))
    assert (await judge(sample_request("vigil"))).usage == nunchi.Usage(12, 3)
