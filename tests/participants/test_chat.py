import json
from base64 import b64encode

import pytest

from nunchi_actors.errors import BackendError, TurnError
from nunchi_actors.models.anthropic_chat import AnthropicChat
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.participants.chat import ChatParticipant
from nunchi_actors.ports import File, Say, Usage
from tests.support.model_server import (
    AZURE_FILTER,
    CutOff,
    ModelServer,
    OffSchema,
    Raw,
    Reasoned,
    Streamed,
    ToolCall,
    refusal,
)
from tests.support.turns import turn_with

HELLO = {"kind": "message", "text": "hello"}
DRAFT = json.dumps({"kind": "message", "text": "a private draft"})
EXPAND = {"kind": "expand", "anchor_event_id": "m1", "max_events": 5}


@pytest.fixture(params=[OpenAIChat, AnthropicChat])
def agent(request):
    return lambda server: ChatParticipant(request.param("big", base_url=server.openai_url))


async def test_expansions_and_a_correction_only_ever_extend_the_conversation(agent):
    turn = turn_with()
    with ModelServer(EXPAND, "<think>private</think>Hello!", EXPAND, HELLO) as server:
        assert await agent(server)(turn) == Say("hello")
    assert turn.services.expansions == [("before", "m1", 5)] * 2
    assert turn.services.spent == Usage(400, 40)
    *earlier, last = (request.body["messages"] for request in server.requests)
    assert all(messages == last[: len(messages)] for messages in earlier)
    assert '\nold2 zoe: "earlier"\n' in last[-1]["content"]
    assert "private" not in str(last)
    assert '"enum": ["m1", "old1", "old2"]' in json.dumps(server.requests[-1].body)


async def test_prose_gets_one_retry_and_is_then_an_error(agent):
    with ModelServer("private musings") as server, pytest.raises(BackendError) as raised:
        await agent(server)(turn_with())
    assert raised.value.code == "malformed-output"
    assert "private" not in raised.value.detail
    assert len(server.requests) == 2


async def test_a_fourth_expansion_is_an_error(agent):
    turn = turn_with()
    with ModelServer(EXPAND) as server, pytest.raises(TurnError):
        await agent(server)(turn)
    assert len(turn.services.expansions) == 3


async def test_the_tokens_of_a_failed_turn_are_counted(agent):
    turn = turn_with()
    with ModelServer(CutOff("{")) as server, pytest.raises(BackendError, match="cut-off"):
        await agent(server)(turn)
    assert turn.services.spent == Usage(100, 10)


async def test_images_are_sent_and_left_out_where_the_model_takes_none(agent):
    image = File(event_id="m1", name="a.png", content_type="image/png", data=b"some pixels")
    with ModelServer(refusal(500, "image input is not supported"), HELLO) as server:
        participant = agent(server)
        for _ in range(2):
            assert await participant(turn_with(files=(image,))) == Say("hello")
    encoded = b64encode(image.data).decode()
    assert [encoded in str(request.body) for request in server.requests] == [True, False, True]


@pytest.mark.parametrize("bare", [refusal(400, "Bad request"), Raw(413, b""), AZURE_FILTER])
@pytest.mark.parametrize("bad", ["m1", "m2"])
async def test_an_image_that_is_refused_with_no_reason_costs_no_turn(agent, bare, bad):
    files = [
        File(event_id=id, name="a.png", content_type="image/png", data=id.encode() * 9)
        for id in ("m2", "m1")
    ]
    encoded = {file.event_id: b64encode(file.data).decode() for file in files}
    turn = turn_with(("zoe", "look"), ("sam", "and this"), files=tuple(files))
    with ModelServer(
        lambda request: bare if encoded[bad] in str(request.body) else HELLO
    ) as server:
        assert await agent(server)(turn) == Say("hello")
    last = server.requests[-1]
    assert (encoded["m2"] in str(last.body)) == (bad == "m1")
    assert f'+ {bad} image "a.png" cannot be shown' in last.opening
    assert {kind for kind, _ in turn.services.notes} == {"left-out"}


async def test_an_object_among_the_reasoning_is_asked_for_again_without_the_schema(agent):
    with ModelServer(lambda request: Reasoned(DRAFT) if request.has_schema else HELLO) as server:
        participant = agent(server)
        assert [await participant(turn_with()) for _ in range(2)] == [Say("hello")] * 2
    assert [request.has_schema for request in server.requests] == [True, False, False]


@pytest.mark.parametrize("answer", [Reasoned(DRAFT), Streamed(Reasoned(DRAFT)), OffSchema(DRAFT)])
async def test_what_is_no_answer_is_never_taken_for_one_or_held_against_the_schema(agent, answer):
    with ModelServer(answer) as server:
        participant = agent(server)
        for _ in range(2):
            asked = len(server.requests)
            with pytest.raises(BackendError, match="malformed-output") as raised:
                await participant(turn_with())
    assert server.requests[asked].has_schema and asked <= 4
    assert "private" not in raised.value.detail


@pytest.mark.parametrize("failures", [1, 2])
async def test_a_bad_generation_is_asked_for_again_and_the_schema_is_kept(agent, failures):
    with ModelServer(*[OffSchema(DRAFT)] * failures, HELLO) as server:
        participant = agent(server)
        assert [await participant(turn_with()) for _ in range(2)] == [Say("hello")] * 2
    assert [request.has_schema for request in server.requests[-2:]] == [failures == 1, True]


@pytest.mark.parametrize("form", [dict, ToolCall])
async def test_a_stream_that_was_not_asked_for_is_read(agent, form):
    turn, text = turn_with(), "눈치\u2028data: x\n\nmore"
    with ModelServer(Streamed(form(HELLO | {"text": text}))) as server:
        assert await agent(server)(turn) == Say(text)
    assert turn.services.spent == Usage(100, 10)


async def test_a_stream_that_stops_early_is_not_an_answer_even_if_it_parses(agent):
    with ModelServer(Streamed(DRAFT, events=-3), HELLO) as server:
        assert await agent(server)(turn_with()) == Say("hello")
