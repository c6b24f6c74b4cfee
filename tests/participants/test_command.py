import json
import shlex

import pytest
import trio
import trio.testing

from nunchi_actors import contract
from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.models.checking import sample_request
from nunchi_actors.models.settings import CommandAttentionSettings
from nunchi_actors.participants.command import CommandParticipantSettings
from nunchi_actors.ports import Say, Usage
from tests.support.turns import setup_in, turn_with

EXPAND = '{"kind": "expand"}'


def scripted(*answers):
    """Appends its input to a file, and gives the answer whose number is that file's length."""
    printed = f'printf "%s\\n" {shlex.join(answers)}'
    return ("sh", "-c", f'cat >> inputs; env > env; {printed} | sed -n "$(grep -c . inputs)p"')


def inputs(directory):
    return [json.loads(line) for line in (directory / "inputs").read_text().splitlines()]


async def test_each_run_gets_the_wake_the_pages_so_far_and_any_correction(tmp_path):
    argv = scripted(EXPAND, "prose", EXPAND, '{"kind": "message", "text": "hello"}')
    participant = CommandParticipantSettings(argv=argv).build(setup_in(tmp_path), "vigil")
    turn = turn_with(instructions="Be brief.")
    assert await participant(turn) == Say("hello")
    given = inputs(tmp_path)
    assert all(contract.load("participant-wake", run["wake"]) == turn.wake for run in given)
    assert given[0]["instructions"] == "Be brief."
    assert [len(run.get("pages", ())) for run in given] == [0, 1, 1, 2]
    assert ["correction" in run for run in given] == [False, False, True, False]


@pytest.mark.parametrize(
    ("usage", "spent"),
    [
        ({"input_tokens": 12, "output_tokens": 3}, Usage(12, 3)),
        ({"prompt_tokens": 12, "completion_tokens": 3, "total_tokens": 15}, Usage(12, 3)),
        ({"input_tokens": 2, "cache_read_input_tokens": 10, "output_tokens": 3}, Usage(12, 3)),
        ({"input_tokens": -1, "output_tokens": "many"}, Usage()),
        ("a key that the program had already", Usage()),
    ],
)
async def test_the_usage_of_every_run_is_counted(tmp_path, usage, spent):
    answers = ({"kind": "expand"}, {"kind": "unheard of"}, {"kind": "message", "text": "hello"})
    argv = scripted(*(json.dumps(answer | {"usage": usage}) for answer in answers))
    participant = CommandParticipantSettings(argv=argv).build(setup_in(tmp_path), "vigil")
    turn = turn_with()
    assert await participant(turn) == Say("hello")
    assert turn.services.spent == spent + spent + spent


async def test_usage_may_stand_on_a_line_of_its_own(tmp_path):
    argv = ("printf", "%s\\n", '{"kind": "wait"}', '{"usage": {"input_tokens": 5}}')
    turn = turn_with()
    action = await CommandParticipantSettings(argv=argv).build(setup_in(tmp_path), "vigil")(turn)
    assert (action.kind, turn.services.spent) == ("wait", Usage(5, 0))


async def test_printing_nothing_is_an_error_and_not_silence(tmp_path):
    participant = CommandParticipantSettings(argv=("true",)).build(setup_in(tmp_path), "vigil")
    with pytest.raises(BackendError, match=r"malformed-output.*empty"):
        await participant(turn_with())


async def test_attention_gets_the_request_and_only_the_variables_it_was_given(tmp_path):
    setup = setup_in(tmp_path, WANTED="1", OPENAI_API_KEY="2", BOT_TOKEN="3")
    settings = CommandAttentionSettings(argv=scripted('{"disposition": "DEFER"}'), env=("WANTED",))
    assert (await settings.build(setup, "vigil")(sample_request("vigil"))).disposition == "DEFER"
    contract.load("attention-request", inputs(tmp_path)[0]["request"])
    names = {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()}
    assert names & {"WANTED", "OPENAI_API_KEY", "BOT_TOKEN"} == {"WANTED"}
    with pytest.raises(ConfigError, match="BOT_TOKEN"):
        CommandAttentionSettings(argv=("true",), env=("BOT_TOKEN",)).build(setup, "vigil")


async def test_a_participant_waits_for_a_process_slot(tmp_path, nursery):
    setup = setup_in(tmp_path)
    setup.process_slots.total_tokens = 1
    await setup.process_slots.acquire()
    participant = CommandParticipantSettings(argv=("true",)).build(setup, "vigil")
    nursery.start_soon(participant, turn_with())
    await trio.testing.wait_all_tasks_blocked()
    assert setup.process_slots.statistics().tasks_waiting == 1


async def test_doctor_runs_the_program(tmp_path):
    async def check(argv):
        (finding,) = await CommandParticipantSettings(argv=argv).check(setup_in(tmp_path), "vigil")
        return finding

    assert (await check(scripted(EXPAND, '{"kind": "silence"}'))).status == "ok"
    missing = await check(("./missing",))
    assert (missing.status, "argv" in missing.remedy) == ("failed", True)
