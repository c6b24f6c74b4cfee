"""Fitting a prompt to a small context, whether it is configured, refused or cut in silence."""

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nunchi_actors.errors import BackendError
from nunchi_actors.models.anthropic_chat import AnthropicChat
from nunchi_actors.models.fitting import estimate_tokens, write
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.models.prompts import local_time, participant_data
from nunchi_actors.models.transcript import Transcript
from nunchi_actors.participants.chat import ChatParticipant
from nunchi_actors.ports import File, Say
from tests.support.model_server import SILENT_CUTS, TOO_LONG, ModelServer, Raw
from tests.support.transcripts import read_transcript
from tests.support.turns import turn_with

HELLO = {"kind": "message", "text": "hello"}
LOG = "".join(f"09:{n % 60:02}:07 ERROR worker-{n} failed at app.py:{n * 7}\n" for n in range(310))
PASTE = f"This is the log:\n{LOG}What went wrong?"
AFTER_A_PASTE = [("sam", "morning"), ("zoe", PASTE), ("sam", "ouch"), ("zoe", "any idea?")]


@pytest.fixture(params=[OpenAIChat, AnthropicChat])
def agent(request):
    def build(server, **options):
        return ChatParticipant(request.param("m", base_url=server.openai_url, **options))

    return build


def texts(request):
    return [event["text"] for event in request.data["wake"]["events"]]


def completion(reason, read, written):
    choice = {"message": {"content": '{"kind": "silence"}'}, "finish_reason": reason}
    usage = {"prompt_tokens": read, "completion_tokens": written}
    return Raw(200, {"choices": [choice], "usage": usage})


@settings(max_examples=50)
@given(st.lists(st.integers(0, 600), min_size=3, max_size=24), st.integers(700, 3000))
def test_a_prompt_fits_and_the_trigger_and_what_it_answers_go_last(lengths, tokens):
    said = [f"start {'word 12 ' * length}end" for length in lengths]
    file = File(event_id="m2", name="a.log", content_type="text/plain", data=LOG.encode())
    turn = turn_with(*[("zoe", text) for text in said], files=(file,))
    *earlier, trigger = turn.wake.events
    events = (*earlier, attrs.evolve(trigger, reply_to_event_id="m1"))
    turn = attrs.evolve(turn, wake=attrs.evolve(turn.wake, events=events))

    [text] = write([Transcript(participant_data(turn), local_time()).opening()], tokens)

    assert estimate_tokens(text) <= tokens
    room = read_transcript(text)["wake"]
    kept = {int(event["id"][1:]) - 1: event["text"] for event in room["events"]}
    last = len(said) - 1
    assert list(kept) == [0, *range(last + 2 - len(kept), last + 1)]
    assert len(kept) == len(said) or "(some left out, to fit)" in room["remarks"]
    for index, shown in kept.items():
        assert shown.startswith("start") and shown.endswith("end")
        assert shown == said[index] or "characters cut" in shown
    if estimate_tokens(said[0] + said[last]) < tokens - 200:
        assert (kept[0], kept[last]) == (said[0], said[last])


async def test_a_configured_context_is_kept_to_from_the_start_and_in_later_rounds(agent):
    with ModelServer({"kind": "expand"}, "prose " * 900, HELLO, context_tokens=4096) as server:
        assert await agent(server, context_tokens=4096)(turn_with(*AFTER_A_PASTE)) == Say("hello")
    assert len(server.requests) == 3
    assert all(each.tokens + each.body.get("max_tokens", 0) < 4400 for each in server.requests)
    *_, paste, _, _ = texts(server.requests[0])
    assert paste.startswith("This is the log") and paste.endswith("What went wrong?")


@pytest.mark.parametrize("like", [*TOO_LONG, *SILENT_CUTS])
async def test_a_prompt_shrinks_by_itself_and_the_size_is_remembered_for_a_while(
    agent, like, mock_clock
):
    def answer(request):
        return HELLO if request.tokens <= 4096 else {"kind": "message", "text": "from a cut prompt"}

    turns = [turn_with(*AFTER_A_PASTE) for _ in range(3)]
    with ModelServer(answer, context_tokens=4096, like=like) as server:
        participant = agent(server)
        for turn in turns:
            assert await participant(turn) == Say("hello")
            assert texts(server.requests[-1])[-2:] == ["ouch", "any idea?"]
            assert server.requests[-1].tokens > 2048
            mock_clock.jump(2000)
    notes = [{kind for kind, _ in turn.services.notes} for turn in turns]
    assert notes == [{"shrunk"}, set(), {"shrunk"}]


@pytest.mark.parametrize("like", ["llama.cpp", "bedrock", "ollama"])
async def test_instructions_that_can_never_fit_are_an_error_with_a_remedy(agent, like):
    with (
        ModelServer(HELLO, context_tokens=4096, like=like) as server,
        pytest.raises(BackendError, match=r"context-exceeded.*shorten the agent's instructions"),
    ):
        await agent(server)(turn_with(*AFTER_A_PASTE, instructions=LOG))
    assert len(server.requests) < 12


async def test_an_answer_that_runs_into_the_end_of_the_context_is_given_room():
    def answer(request):
        return completion("length", 4090, 6) if request.tokens > 3500 else HELLO

    with ModelServer(answer) as server:
        participant = ChatParticipant(OpenAIChat("m", base_url=server.openai_url))
        for _ in range(2):
            assert await participant(turn_with(("zoe", PASTE[:5500]))) == Say("hello")
    assert len(server.requests) == 3


async def test_a_count_that_only_happens_to_be_round_limits_no_later_prompt():
    turn = turn_with(("zoe", PASTE[:5000]))

    def counts_truly(request):
        return completion("stop", 4096 * request.tokens // server.requests[0].tokens, 5)

    with ModelServer(counts_truly) as server:
        participant = ChatParticipant(OpenAIChat("m", base_url=server.openai_url))
        await participant(turn)
        await participant(turn_with(("zoe", PASTE)))
    assert texts(server.requests[-1]) == [PASTE]
