"""An agent that differs from room to room, and is replaced while it runs."""

import pytest
import trio
from attrs import evolve

import nunchi_actors as nunchi
from nunchi_actors.ports import Budget, Model
from nunchi_actors.testing import (
    ScriptedCapability,
    ScriptedParticipant,
    ScriptedTransport,
    open_world,
    permit,
    scripted_agent,
)


def saying(text):
    return ScriptedParticipant(default=nunchi.Say(text))


class Served(ScriptedParticipant):
    def __init__(self, failure=None):
        super().__init__()
        self.failure, self.starts, self.is_running = failure, 0, False

    async def serve(self, *, task_status):
        if self.failure:
            raise self.failure
        self.starts, self.is_running = self.starts + 1, True
        try:
            task_status.started()
            await trio.sleep_forever()
        finally:
            self.is_running = False


async def test_every_matching_table_applies_in_order(autojump_clock):
    def adding(word, *match):
        def change(agent):
            return evolve(agent, instructions=f"{agent.instructions} {word}")

        return nunchi.RoomSettings(match=match, change=change)

    participant = ScriptedParticipant()
    rooms = [adding("one", "a", "b"), adding("two", "b")]
    async with open_world() as world:
        chat = ScriptedTransport(scripted_agent(participant, instructions="own", rooms=rooms))
        await world.runtime.attach(chat)
        for room in "abc":
            await chat.say(room, f"m-{room}")
            await world.quiet()
    assert [turn.instructions for turn in participant.turns] == ["own one", "own one two", "own"]


async def test_a_running_turn_keeps_its_settings_and_the_next_has_the_new(
    autojump_clock, scene, tmp_path
):
    async with scene.open(tmp_path):
        reached, release = scene.hold("judge")
        await scene.say("m1")
        await reached.wait()
        await scene.runtime.replace_agents(evolve(scene.agent, participant=saying("new")))
        release.set()
        await scene.room.wait_idle()
        await scene.turn("m2")
        await trio.sleep(3600)  # The room goes dormant.
        await scene.turn("m3")
    assert [action.text for action in scene.sent] == ["hello", "new", "new"]


async def test_services_are_kept_started_and_stopped_as_agents_need_them(
    autojump_clock, scene, tmp_path
):
    first, second = Served(), Served()
    async with scene.open(tmp_path, participant=first):
        await scene.runtime.replace_agents(evolve(scene.agent, instructions="Other."))
        await trio.sleep(5)
        assert (first.starts, first.is_running) == (1, True)

        broken = Served(nunchi.NunchiError("no such model"))
        with pytest.raises(nunchi.NunchiError, match="no such model"):
            await scene.runtime.replace_agents(evolve(scene.agent, participant=broken))
        await scene.turn("m1")
        assert [turn.instructions for turn in first.turns] == ["Other."]

        await scene.runtime.replace_agents(evolve(scene.agent, participant=second))
        await trio.sleep(5)
        assert (first.is_running, second.is_running) == (False, True)


@pytest.mark.parametrize(("requester", "outcome"), [("zoe", "sent"), ("kai", "denied")])
async def test_a_waiting_approval_survives_and_meets_the_new_policy(
    autojump_clock, scene, tmp_path, requester, outcome
):
    seats = ScriptedCapability()

    def policy(name, **keys):
        (tmp_path / name).mkdir()
        return permit(tmp_path / name, seats.capability, needs_approval=True, **keys)

    async with open_world() as world:
        participant = ScriptedParticipant({"m1": seats.proposal("m1")}, default=None)
        agent = scripted_agent(participant, authorization=policy("old"))
        await world.runtime.attach(chat := ScriptedTransport(agent))
        await chat.say("ops", "m1")
        approval = await world.approval()
        new = evolve(agent, authorization=policy("new", requester=requester))
        await world.runtime.replace_agents(new)
        assert [waiting.id for waiting in world.runtime.approvals()] == [approval.id]
        assert (await world.runtime.approve(approval.id)).outcome == outcome
    assert len(seats.booked) == (outcome == "sent")


async def test_a_timed_pause_ends_by_itself_and_leaves_other_pauses(autojump_clock):
    async with open_world() as world:
        await world.runtime.attach(chat := ScriptedTransport(scripted_agent()))
        await world.runtime.pause(room="dev")
        await world.runtime.pause(seconds=3600)
        for minutes in (59, 2):
            await trio.sleep(minutes * 60)
            for room in ("ops", "dev"):
                await chat.say(room, f"{room}-{minutes}")
            await world.quiet()
        assert [turn.trigger_event_id for turn in world.turns()] == ["ops-2"]
        assert [rule.room for rule in world.runtime.statistics().pauses] == ["dev"]
        for seconds in (0, -1, float("nan"), float("inf")):
            with pytest.raises(nunchi.NunchiError, match="at most a year"):
                await world.runtime.pause(seconds=seconds)


async def test_a_service_outlasts_a_turn_that_began_between_two_replacements(
    autojump_clock, scene, tmp_path
):
    class Slow(Served):
        async def __call__(self, turn):
            await trio.sleep(20)
            return nunchi.Say("hello") if self.is_running else None

    async with scene.open(tmp_path, participant=(slow := Slow())):
        other = await scene.runtime.join(scene.agent, room="dev", send=scene.send)
        for room, changes in ((scene.room, {}), (other, {"participant": saying("new")})):
            await room.observe(nunchi.Message(id="m1", author_id="zoe", text="hi"))
            await trio.sleep(8)
            await scene.runtime.replace_agents(evolve(scene.agent, **changes))
        await trio.sleep(60)
        assert (scene.outcomes, slow.is_running) == (["sent", "sent"], False)


async def test_an_agent_whose_budget_cannot_count_replaces_nothing(autojump_clock, scene, tmp_path):
    unpriced = saying("new")
    unpriced.billed_as = Model("big", None)
    async with scene.open(tmp_path):
        new = evolve(scene.agent, participant=unpriced, budget=Budget(usd_per_day=1))
        with pytest.raises(nunchi.ConfigError, match="price"):
            await scene.runtime.replace_agents(new)
        await scene.turn("m1")
    assert [action.text for action in scene.sent] == ["hello"]


async def test_sessions_expire_in_whichever_rooms_participant_keeps_them(
    autojump_clock, scene, tmp_path
):
    class Keeping:
        def __init__(self):
            self.kept = set()

        async def __call__(self, turn):
            self.kept.add(session_id := f"session-{id(self)}")
            turn.fork(session_id, "same", resumed=False)

        def discard(self, session_id):
            self.kept.discard(session_id)

        def keep_only(self, session_ids):
            self.kept &= set(session_ids)

    own, other = Keeping(), Keeping()
    in_dev = nunchi.RoomSettings(match="dev", change=lambda a: evolve(a, participant=other))
    async with scene.open(tmp_path, participant=own, rooms=[in_dev]):
        dev = await scene.runtime.join(scene.agent, room="dev", send=scene.send)
        await dev.observe(nunchi.Message(id="m2", author_id="zoe", text="hi"))
        await scene.turn("m1")
        await scene.runtime.wait_idle()
        assert own.kept and other.kept
        await trio.sleep(32 * 86_400)
        assert not own.kept and not other.kept
