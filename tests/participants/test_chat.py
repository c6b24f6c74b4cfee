import json
from base64 import b64encode

import pytest

from nunchi_actors.errors import BackendError, TurnError
from nunchi_actors.models.anthropic_chat import AnthropicChat
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.participants.chat import ChatParticipant
from nunchi_actors.ports import File, Say, Usage
from tests.support.model_server import CutOff, ModelServer, refusal
from tests.support.turns import turn_with

HELLO = {"kind": "message", "text": "hello"}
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
    assert json.loads(last[-1]["content"])["page"]["events"][0]["id"] == "old2"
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
