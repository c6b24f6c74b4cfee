"""Back ends that take only so many requests at once are shared fairly."""

import math
import resource
from collections import Counter

import pytest
import trio
from attrs import asdict

import nunchi_actors as nunchi
from nunchi_actors.cli.control import _queue_summary
from nunchi_actors.models.chat import USUAL_LIMIT
from nunchi_actors.models.refusals import Refusal
from nunchi_actors.models.retries import Retries, Transient, pace_of
from nunchi_actors.models.settings import OpenAIAttentionSettings
from nunchi_actors.operator.requests import Health
from nunchi_actors.ports import Setup
from nunchi_actors.ports.queues import SoftLimit


class Server:
    def __init__(self, limit, seconds):
        self.limit, self.seconds, self.running, self.peak, self.served = limit, seconds, 0, 0, []

    async def judge(self, request):
        async with nunchi.model_slot("the server", self.limit):
            self.served.append((request.self.participant_id, request.trigger_event_id))
            self.running += 1
            self.peak = max(self.peak, self.running)
            try:
                await trio.sleep(self.seconds)
            finally:
                self.running -= 1
        return nunchi.Judgment(disposition="SUPPRESS", confidence=1)


async def ask(runtime, agent, event_id, text="hi"):
    room = await runtime.join(agent, room=event_id, send=nunchi.Outlet())
    await room.observe(nunchi.Message(id=event_id, author_id="zoe", text=text))
    return room


def agent_of(server, id="vigil", **more):
    return nunchi.Agent(
        id=id, attention=server.judge, participant=pytest.fail, manners=None, **more
    )


async def test_our_queue_is_not_the_models_time_out(autojump_clock, tmp_path):
    server, records = Server(limit=4, seconds=3), []
    async with nunchi.open_runtime(tmp_path, on_turn=records.append) as runtime:
        for number in range(200):
            await ask(runtime, agent_of(server), f"m{number}")
        await trio.sleep(1)
        [queue] = runtime.statistics().model_queues
        assert (queue.name, queue.running, queue.waiting) == ("the server", 4, 196)
        await runtime.wait_idle()
        assert runtime.statistics().model_queues == ()
    assert server.peak == 4
    assert [record.disposition for record in records] == ["SUPPRESS"] * 200
    with nunchi.open_reader(tmp_path) as reader:
        [story] = reader.explain(records[-1].request_id).turns
    assert [note.detail for note in story.notes] == [
        "attention waited 147.0 s for the server (max_concurrent)"
    ]


async def test_the_models_own_time_still_counts(autojump_clock, tmp_path):
    server, records = Server(limit=1, seconds=100), []
    policy = nunchi.AttentionPolicy(error_action="NO_WAKE")
    agent = nunchi.Agent(id="a", attention=server.judge, participant=print, attention_policy=policy)
    async with nunchi.open_runtime(tmp_path, on_turn=records.append) as runtime:
        for event_id in ("m1", "m2"):
            await ask(runtime, agent, event_id)
        await runtime.wait_idle()
    assert [round(record.attention_ms / 1000) for record in records] == [30, 60]


async def test_addressed_turns_go_first_and_agents_take_turns(autojump_clock, tmp_path):
    server = Server(limit=1, seconds=3)
    busy, quiet = agent_of(server, "busy"), agent_of(server, "quiet")
    async with nunchi.open_runtime(tmp_path) as runtime:
        for agent, event_id, text in (
            *((busy, f"b{number}", "hi") for number in range(4)),
            (quiet, "q", "hi"),
            (busy, "called", "busy, are you there?"),
        ):
            await ask(runtime, agent, event_id, text)
            await trio.sleep(0.1)
        await runtime.wait_idle()
    assert [event_id for _, event_id in server.served] == ["b0", "called", "b1", "q", "b2", "b3"]


class Provider:
    """A judge that asks as the chat models do. Events whose id starts with "hang" get no answer."""

    def __init__(self, limit=USUAL_LIMIT, seconds=0.1, capacity=math.inf):
        self.limit, self.seconds, self.capacity = limit, seconds, capacity
        self.refusals, self.headers, self.running, self.peak, self.answered = 0, {}, 0, 0, {}

    async def judge(self, request):
        async with nunchi.model_slot("the server", self.limit) as slot:
            retries = Retries(pace_of("the server"), slot, 8, lambda *_: None)
            await retries.run(lambda: self.serve(request.trigger_event_id))
        return nunchi.Judgment(disposition="SUPPRESS", confidence=1)

    async def serve(self, event_id):
        await trio.sleep(0.01)
        if self.running >= self.capacity or self.refusals:
            self.refusals = max(0, self.refusals - 1)
            raise Transient(Refusal(429, "too many", headers=self.headers).error("server"))
        self.running += 1
        self.peak = max(self.peak, self.running)
        try:
            await trio.sleep(math.inf if event_id.startswith("hang") else self.seconds)
        finally:
            self.running -= 1
        self.answered[event_id] = trio.current_time()


PATIENT = nunchi.AttentionPolicy(timeout_seconds=300, error_action="NO_WAKE")


async def crowd(runtime, agent, prefix, rooms, text="hi"):
    return [await ask(runtime, agent, f"{prefix}{number}", text) for number in range(rooms)]


def status_line(runtime):
    [queue] = runtime.statistics().model_queues
    return _queue_summary(asdict(queue))


@pytest.mark.parametrize(
    ("hung", "text", "after"),
    [(40, "hi", 0), (40, "vigil?", 4), pytest.param(256, "vigil?", 0, marks=pytest.mark.slow)],
)
async def test_a_question_hardly_waits_behind_hung_requests(
    autojump_clock, tmp_path, hung, text, after
):
    provider = Provider()
    agent = agent_of(provider, attention_policy=PATIENT)
    async with nunchi.open_runtime(tmp_path) as runtime:
        await crowd(runtime, agent, "hang", hung, text)
        await trio.sleep(after)
        await ask(runtime, agent, "question", "vigil?")
        await trio.sleep(1.5)
        assert "question" in provider.answered
        runtime.cancel()


async def test_chatter_passes_requests_that_have_hung_for_long(autojump_clock, tmp_path):
    provider = Provider()
    agent = agent_of(provider, attention_policy=PATIENT)
    async with nunchi.open_runtime(tmp_path) as runtime:
        await crowd(runtime, agent, "hang", 32)
        await trio.sleep(1)
        await crowd(runtime, agent, "m", 40)
        await trio.sleep(25)
        assert not provider.answered
        await trio.sleep(10)
        assert (len(provider.answered), provider.peak) == (40, 64)
        runtime.cancel()


@pytest.mark.parametrize(
    ("limit", "text", "most"),
    [
        (32, "vigil?", 32),
        (USUAL_LIMIT, "vigil?", 80),
        (USUAL_LIMIT, "hi", 40),
    ],
)
async def test_a_chosen_limit_and_the_ceiling_hold_and_a_stall_is_a_problem(
    autojump_clock, tmp_path, monkeypatch, limit, text, most
):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (160, 160))
    provider = Provider(limit)
    async with nunchi.open_runtime(tmp_path) as runtime:
        await crowd(runtime, agent_of(provider, attention_policy=PATIENT), "hang", 90, text)
        await trio.sleep(50)
        assert Health([]).problems(runtime.statistics()) == []
        await trio.sleep(50)
        [problem] = Health([]).problems(runtime.statistics())
        assert f"the server is stalled: {90 - most} waiting" in problem
        assert "stalled" in status_line(runtime) and provider.peak == most
        runtime.cancel()


@pytest.mark.parametrize(
    ("limit", "headers", "text"),
    [
        (USUAL_LIMIT, {}, "hi"),
        (USUAL_LIMIT, {"retry-after": "1"}, "vigil?"),
        (8, {"retry-after": "1"}, "hi"),
    ],
)
async def test_a_provider_that_takes_fewer_costs_no_judgment(
    autojump_clock, tmp_path, limit, headers, text
):
    provider, records = Provider(limit, seconds=3, capacity=2), []
    provider.headers = headers
    async with nunchi.open_runtime(tmp_path, on_turn=records.append) as runtime:
        await crowd(runtime, agent_of(provider), "m", 40, text)
        await trio.sleep(0.5)
        assert (
            f"2 of {limit} requests running, 38 waiting; the provider takes only 2"
            in status_line(runtime)
        )
        await trio.sleep(5)
        await ask(runtime, agent_of(provider), "question", "vigil?")
        await runtime.wait_idle()
    assert Counter(record.disposition for record in records) == {"SUPPRESS": 41}
    assert provider.answered["question"] < (15 if text == "hi" else 90)


@pytest.mark.parametrize(("text", "seconds"), [("vigil?", 2), ("hi", 12)])
async def test_a_hung_request_keeps_no_other_out_after_a_429(
    autojump_clock, tmp_path, text, seconds
):
    provider = Provider(8)
    async with nunchi.open_runtime(tmp_path) as runtime:
        await ask(runtime, agent_of(provider, attention_policy=PATIENT), "hang")
        await trio.sleep(1)
        provider.refusals = 1
        await ask(runtime, agent_of(provider, attention_policy=PATIENT), "m", text)
        await trio.sleep(seconds)
        assert "m" in provider.answered
        runtime.cancel()


@pytest.mark.parametrize(("seconds", "waiting"), [(20, 2), (100, 0)])
async def test_status_shows_a_hold_and_nothing_running(autojump_clock, tmp_path, seconds, waiting):
    provider = Provider()
    provider.refusals, provider.headers = 2, {"retry-after": str(seconds)}
    agent = agent_of(provider, attention_policy=nunchi.AttentionPolicy(error_action="NO_WAKE"))
    async with nunchi.open_runtime(tmp_path) as runtime:
        await crowd(runtime, agent, "m", 2)
        await trio.sleep(10.5)
        assert status_line(runtime).startswith(f"the server: 0 of 32 requests running, {waiting} w")
        assert f"on hold for another {seconds - 10} s" in status_line(runtime)
        await trio.sleep(seconds)
        assert runtime.statistics().model_queues == ()


@pytest.mark.parametrize(("text", "is_first"), [("vigil?", True), ("more chatter", False)])
async def test_a_mention_moves_a_room_that_is_already_queued(
    autojump_clock, tmp_path, text, is_first
):
    provider = Provider(limit=1, seconds=1)
    async with nunchi.open_runtime(tmp_path) as runtime:
        rooms = await crowd(runtime, agent_of(provider), "m", 40)
        await trio.sleep(0.5)
        for room in (10, 30):
            await rooms[room].observe(nunchi.Message(id=f"q{room}", author_id="zoe", text=text))
        await runtime.wait_idle()
    assert len(provider.answered) == 42
    assert [provider.answered[id] < 7 for id in ("q10", "q30")] == [is_first] * 2


@pytest.mark.parametrize(
    ("turn_seconds", "judged", "last_seconds"), [(None, 49, 330 + 900), (110, 4, 110)]
)
async def test_a_wait_puts_off_the_deadline_within_a_bound_unless_the_operator_set_it(
    autojump_clock, tmp_path, turn_seconds, judged, last_seconds
):
    server, records = Server(limit=1, seconds=25), []
    agent = agent_of(server, limits=nunchi.Limits(turn_seconds=turn_seconds))
    async with nunchi.open_runtime(tmp_path, on_turn=records.append) as runtime:
        await crowd(runtime, agent, "m", 55)
        await runtime.wait_idle()
        assert trio.current_time() == pytest.approx(last_seconds, abs=1)
    assert Counter(r.outcome for r in records) == {"suppressed": judged, "timed-out": 55 - judged}


@pytest.mark.parametrize(("keys", "is_soft"), [({}, True), ({"max_concurrent": 32}, False)])
def test_only_a_limit_that_is_left_out_of_the_configuration_is_soft(tmp_path, keys, is_soft):
    settings = OpenAIAttentionSettings(model="m", base_url="http://127.0.0.1:1/v1", **keys)
    setup = Setup(environ={}, base_directory=tmp_path, state_directory=tmp_path)
    limit = settings.chat_model(setup).max_concurrent
    assert (limit, isinstance(limit, SoftLimit)) == (32, is_soft)
