"""Back ends that take only so many requests at once are shared fairly."""

import pytest
import trio

import nunchi_actors as nunchi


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


def agent_of(server, id="vigil"):
    return nunchi.Agent(id=id, attention=server.judge, participant=pytest.fail, manners=None)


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
