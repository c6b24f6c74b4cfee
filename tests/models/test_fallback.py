"""Fall-back models, and the names and prices of configured ones."""

from types import SimpleNamespace

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors import BackendError, Model, Price, Usage, kinds
from nunchi_actors.models.anthropic_chat import AnthropicChat
from nunchi_actors.models.attention import ChatAttention
from nunchi_actors.models.fallback import REST_SECONDS, attention_of, participant_of
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.models.prices import model_of
from nunchi_actors.participants.chat import ChatParticipant
from nunchi_actors.ports import Service, SessionStore
from nunchi_actors.testing import (
    ScriptedAttention,
    ScriptedParticipant,
    ScriptedTransport,
    open_world,
    scripted_agent,
)
from tests.support.model_server import ModelServer, refusal
from tests.sweep.casts import ScriptedSessions

NAMES = (Model("big"), Model("small"))


def named(*backends):
    return list(zip(backends, NAMES, strict=False))


async def hang(_):
    await trio.sleep_forever()


async def seated(world, *backends):
    agent = scripted_agent(participant_of(named(*backends)), manners=nunchi.Manners())
    await world.runtime.attach(chat := ScriptedTransport(agent))

    async def ask(event_id, room="ops"):
        await chat.say(room, event_id)
        await world.quiet()
        return world.turns()[-1]

    return ask


def answerers(record):
    return [line["model"] for line in record.spent if line["answered"]]


@pytest.mark.parametrize(
    ("trouble", "rest"),
    [
        (ValueError("no"), REST_SECONDS),
        (hang, REST_SECONDS),
        (BackendError("billing", "pay", retry_after_seconds=0), REST_SECONDS),
        (BackendError("rate-limited", "wait", retry_after_seconds=300), 300),
    ],
)
async def test_the_next_model_answers_and_the_first_is_tried_later(autojump_clock, trouble, rest):
    big = ScriptedParticipant({"m1": trouble})
    async with open_world() as world:
        ask = await seated(world, big, ScriptedParticipant())
        first = await ask("m1")
        assert (first.outcome, answerers(first)) == ("sent", ["small"])
        began = trio.current_time()
        assert answerers(await ask("m2", "dev")) == ["small"]
        assert trio.current_time() - began < 1  # The agent did not back off.
        await trio.sleep(rest - 5)
        assert answerers(await ask("m3")) == ["small"]
        await trio.sleep(5)
        assert [answerers(await ask(id)) for id in ("m4", "m5")] == [["big"], ["big"]]
    assert len(big.turns) == 3


async def test_a_bad_answer_or_a_failed_fall_back_brings_the_first_back(autojump_clock):
    big = ScriptedParticipant({"m1": BackendError("malformed-output", "?"), "m3": ValueError()})
    async with open_world() as world:
        ask = await seated(world, big, ScriptedParticipant({"m4": ValueError()}))
        answered = [answerers(await ask(f"m{n}")) for n in (1, 2, 3, 4)]
    assert answered == [["small"], ["big"], ["small"], ["big"]]


@pytest.mark.parametrize(("second_wait", "least", "most"), [(40, 39, 41), (None, 0, 1)])
async def test_the_agent_backs_off_only_if_all_refuse(autojump_clock, second_wait, least, most):
    big = ScriptedParticipant({"m1": BackendError("billing", "pay", retry_after_seconds=500)})
    small = ScriptedParticipant({"m1": BackendError("busy", "no", retry_after_seconds=second_wait)})
    async with open_world() as world:
        ask = await seated(world, big, small)
        assert (await ask("m1")).detail == "busy: big: billing: pay; small: busy: no"
        began = trio.current_time()
        assert answerers(await ask("m2", "dev")) == ["small"]
        assert least < trio.current_time() - began < most


async def test_a_failed_models_session_is_neither_kept_nor_shown(autojump_clock):
    big, small = ScriptedSessions({"m2": ValueError()}), ScriptedParticipant()
    async with open_world() as world:
        ask = await seated(world, big, small)
        await ask("m1")
        await ask("m2")
        assert (big.sessions, small.turns[0].session) == ({"session-1"}, None)
        await trio.sleep(REST_SECONDS)
        await ask("m3")
    assert big.turns[-1].session.id == "session-1"
    assert "m2" not in big.turns[-1].session.shown_event_ids
    assert big.sessions == {"session-3"}


def test_a_wrapper_offers_only_what_its_models_do():
    lone, plain = ScriptedParticipant(), participant_of(named(hang, hang))
    assert participant_of(named(lone)) is lone
    assert participant_of([(lone, NAMES[1])]) is not lone
    assert lone.billed_as == NAMES[0]
    assert not isinstance(plain, Service | SessionStore) and not plain.expects_results
    lone.expects_results = True
    assert participant_of(named(lone, hang)).expects_results
    assert (
        attention_of([(gate := ScriptedAttention(), model_of("local", kinds.LOCAL, None))]) is gate
    )


async def test_real_clients_leave_time_for_the_next_and_the_receipt_names_it(tmp_path):
    answer = {"disposition": "WAKE", "kind": "message", "text": "hello"}
    busy = refusal(429, "wait", {"Retry-After": 200})  # Within the turn, but not within its share.
    with ModelServer(busy) as down, ModelServer(answer) as up:

        def models(stage):
            big = OpenAIChat("big", base_url=down.openai_url)
            return named(stage(big), stage(AnthropicChat("small", base_url=up.anthropic_url)))

        agent = scripted_agent(
            participant_of(models(ChatParticipant)),
            attention=attention_of(models(ChatAttention)),
            limits=nunchi.Limits(),
        )
        async with nunchi.open_runtime(tmp_path) as runtime:
            await runtime.attach(chat := ScriptedTransport(agent))
            await chat.say("ops", "m1")
            await runtime.wait_idle()
    with nunchi.open_reader(tmp_path) as reader:
        [story] = reader.explain("m1").turns
    assert story.receipts[1]["body"]["classifier"]["model"] == "small"
    lines = [(line["model"], line["input_tokens"]) for line in story.turn.spent]
    assert (story.turn.outcome, lines) == ("sent", [("big", 0), ("small", 100)] * 2)


async def test_a_failed_judges_tokens_are_its_own(autojump_clock):
    error = BackendError("malformed-output", "?")
    error.tokens = (5, 1)
    judgment = nunchi.Judgment(disposition="WAKE", usage=Usage(7, 2))
    judges = named(ScriptedAttention(default=error), ScriptedAttention(default=judgment))
    async with open_world() as world:
        chat = ScriptedTransport(scripted_agent(attention=attention_of(judges)))
        await world.runtime.attach(chat)
        await chat.say("ops", "m1")
        await world.quiet()
    [record] = world.turns()
    assert [(s["model"], s["input_tokens"]) for s in record.spent] == [("big", 5), ("small", 7)]
    assert record.attention_input_tokens == 12


@pytest.mark.parametrize(
    ("kind", "keys", "name", "usd"),
    [
        ("openai", {"model": "gpt-4o"}, "gpt-4o", 0.0125),
        ("openai", {"model": "gpt-4o", "base_url": "https://api.openai.com/v1"}, "gpt-4o", 0.0125),
        ("openai", {"model": "gpt-4o", "base_url": "http://127.0.0.1:1/v1"}, "gpt-4o", None),
        ("openai", {"model": "gpt-4o", "base_url": "https://gateway.example"}, "gpt-4o", None),
        ("openai", {"model": "big"}, "big", None),
        ("anthropic", {"model": "claude-haiku-4-5"}, "claude-haiku-4-5", 0.006),
        ("claude-code", {"model": "claude-haiku-4-5"}, "claude-haiku-4-5", 0.006),
        ("codex", {"model": None}, "codex", None),
        ("command", {"argv": ["/bin/mine", "secret"]}, "mine", None),
        ("plugin", {"model": "gpt-4o"}, "gpt-4o", None),
        ("embedded", {"model": "tiny"}, "tiny", 0),
    ],
)
def test_a_model_is_priced_by_its_own_provider_or_not_at_all(kind, keys, name, usd):
    descriptor = kinds.PARTICIPANTS.usable().get(kind, kinds.Kind(settings=object))
    model = model_of(kind, descriptor, SimpleNamespace(**keys))
    assert (model.name, model.price and model.price(Usage(1000, 1000))) == (name, usd)
    given = model_of(kind, descriptor, SimpleNamespace(**keys), Price(input=3, output=15))
    assert given.price(Usage(2_000_000, 1_000_000)) == 21
