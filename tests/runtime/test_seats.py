"""A live room follows its newest outlet and agent, and back-off follows the back end."""

import attrs
import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.testing import ScriptedCapability, ScriptedParticipant, permit, scripted_agent

PLACE = nunchi.Place(platform="scripted", id="ops", continuity_scope_id="scripted:ops")


class Connection(nunchi.Outlet):
    def __init__(self, ready_seconds=0):
        self.posts, self.is_dead, self.ready_seconds = [], False, ready_seconds

    async def ready(self):
        await trio.sleep(self.ready_seconds)

    async def send(self, effect):
        if self.is_dead:
            return nunchi.Delivery(status="unavailable")
        self.posts.append(effect.action.text)
        return nunchi.Delivery(status="sent")


class Lender:
    """A transport that only lends the test its venue."""

    name, agents = "lender", ()

    async def run(self, venue, *, task_status):
        self.venue = venue
        task_status.started()
        await trio.sleep_forever()


@pytest.fixture
async def seated(tmp_path):
    async with nunchi.open_runtime(tmp_path / "state") as runtime:
        await runtime.attach(lender := Lender())
        lender.runtime, lender.records = runtime, []
        runtime.subscribe(lender.records.append)
        yield lender


async def say(room, event_id):
    await room.observe(nunchi.Message(id=event_id, author_id="zoe", text="hi"))


async def test_a_live_room_posts_through_the_newest_outlet(autojump_clock, seated):
    agent, old, new = scripted_agent(), Connection(), Connection()
    stale = seated.venue.room(agent, PLACE, old)
    await say(stale, "m1")
    await stale.wait_idle()
    old.is_dead = True
    fresh = seated.venue.room(agent, PLACE, new)
    for number, room in enumerate((fresh, stale), 2):
        await say(room, f"m{number}")
        await room.wait_idle()
    assert (len(old.posts), len(new.posts)) == (1, 2)


async def test_an_outlet_for_every_message_does_not_starve_a_post(autojump_clock, seated):
    agent, outlets = scripted_agent(limits=nunchi.Limits()), []
    for number in range(100):
        outlets.append(Connection(ready_seconds=3))
        await say(seated.venue.room(agent, PLACE, outlets[-1]), f"m{number}")
        await trio.sleep(0.2)
    assert any(outlet.posts for outlet in outlets)


async def test_a_running_turn_ends_under_the_agent_that_it_began_with(autojump_clock, seated):
    def saying(text):
        async def judge(request):
            await trio.sleep(1)
            return nunchi.Judgment(disposition="WAKE")

        async def speak(turn):
            return nunchi.Say(f"{text} {turn.instructions}")

        return scripted_agent(speak, attention=judge, instructions=text)

    outlet = Connection()
    await say(seated.venue.room(saying("old"), PLACE, outlet), "m1")
    await trio.sleep(0.5)
    room = seated.venue.room(saying("new"), PLACE, outlet)
    await room.wait_idle()
    await say(room, "m2")
    await room.wait_idle()
    assert outlet.posts == ["old old", "new new"]


async def test_authority_is_checked_against_the_newest_agent(autojump_clock, seated, tmp_path):
    seats = ScriptedCapability()
    authorization = permit(tmp_path, seats.capability, needs_approval=True)
    participant = ScriptedParticipant({"m1": seats.proposal("m1")})
    agent = scripted_agent(participant, authorization=authorization)
    await say(room := seated.venue.room(agent, PLACE, Connection()), "m1")
    await room.wait_idle()
    disarmed = attrs.evolve(agent, authorization=attrs.evolve(authorization, capabilities=()))
    seated.venue.room(disarmed, PLACE, Connection())
    ruling = await seated.runtime.approve(seated.runtime.approvals()[0].id)
    assert (ruling.outcome, seats.booked) == ("denied", [])


@pytest.mark.parametrize(("is_same_back_end", "seconds"), [(True, 600), (False, 0)])
async def test_back_off_belongs_to_the_back_end(autojump_clock, seated, is_same_back_end, seconds):
    class Account:
        refusal = nunchi.BackendError("rate-limit", "slow down", retry_after_seconds=600)

        async def speak(self, turn):
            if self.refusal:
                raise self.refusal
            return nunchi.Say("hi")

    account = Account()
    room = await seated.runtime.join(scripted_agent(account.speak), room="ops", send=Connection())
    await say(room, "m1")
    await room.wait_idle()
    await room.leave()
    account = account if is_same_back_end else Account()
    account.refusal, began = None, trio.current_time()
    room = await seated.runtime.join(scripted_agent(account.speak), room="ops", send=Connection())
    await say(room, "m2")
    await room.wait_idle()
    assert [record.outcome for record in seated.records] == ["error", "sent"]
    assert trio.current_time() - began == pytest.approx(seconds, abs=1)


async def test_a_named_wait_holds_although_an_older_request_succeeds(autojump_clock, seated):
    asked = {}

    async def speak(turn):
        asked[turn.wake.trigger_event_id] = trio.current_time()
        if turn.wake.trigger_event_id == "refused":
            raise nunchi.BackendError("rate-limit", "slow down", retry_after_seconds=60)
        await trio.sleep(5)

    agent = scripted_agent(speak)
    for event_id, pause in (("older", 1), ("refused", 10), ("later", 100)):
        await say(await seated.runtime.join(agent, room=event_id, send=Connection()), event_id)
        await trio.sleep(pause)
    assert asked["later"] - asked["refused"] == pytest.approx(60)


async def test_an_old_handle_wakes_a_dormant_room_with_the_newest_outlet(autojump_clock, seated):
    agent, old, new = scripted_agent(), Connection(), Connection()
    stale = seated.venue.room(agent, PLACE, old)
    seated.venue.room(agent, PLACE, new)
    await say(stale, "m1")
    await stale.wait_idle()
    assert (old.posts, new.posts) == ([], ["hello"])


async def test_a_refusal_holds_neither_another_agent_nor_a_new_back_end(autojump_clock, seated):
    async def speak(turn):
        if turn.wake.self.participant_id == "vigil":
            raise nunchi.BackendError("rate-limit", "slow down", retry_after_seconds=600)

    room = seated.venue.room(scripted_agent(speak), PLACE, Connection())
    for event_id in ("m1", "m2"):
        await say(room, event_id)
        await trio.sleep(1)
    await say(seated.venue.room(scripted_agent(speak, id="aria"), PLACE, Connection()), "a1")
    await trio.sleep(1)
    seated.venue.room(scripted_agent(), PLACE, Connection())
    await trio.sleep(1)
    assert [record.outcome for record in seated.records] == ["error", "silent", "sent"]


async def test_a_capability_may_hold_a_lock_from_staging_to_its_end(
    autojump_clock, seated, tmp_path
):
    seats, lock = ScriptedCapability(), trio.Lock()

    async def stage(staging):
        await lock.acquire()
        staging.held.callback(lock.release)
        return await seats.capability.stage(staging)

    async def propose(turn):
        return seats.proposal(turn.trigger.id, turn.trigger.id)

    authorization = permit(tmp_path, attrs.evolve(seats.capability, stage=stage))
    room = seated.venue.room(
        scripted_agent(propose, authorization=authorization), PLACE, Connection()
    )
    for event_id in ("m1", "m2"):
        await say(room, event_id)
        await room.wait_idle()
    assert seats.booked == ["m1", "m2"]
