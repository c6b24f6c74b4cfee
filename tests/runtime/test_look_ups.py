"""What a turn can look up, what comes with it unasked, and how a proposal's end is reported."""

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.testing import (
    ScriptedCapability,
    ScriptedParticipant,
    ScriptedTransport,
    message,
    open_world,
    permit,
    scripted_agent,
)
from tests.sweep.casts import ScriptedSessions

FREEZE = "the release freeze for the installer starts on Friday"
NARROW = nunchi.Limits(snapshot_events=2)


async def fill(chat, room="ops"):
    for number, text in enumerate((FREEZE, *["lunch was nice"] * 9)):
        await chat.room(room).observe(message(f"{room}{number}", text), context_only=True)


def notes_of(world):
    with world.store.durable() as reader:
        return [(audit.kind, audit.detail) for audit in reader.audits() if audit.request_id]


@pytest.mark.parametrize(
    ("memory", "found"),
    [(nunchi.Memory(shared_rooms=["help"]), ["help0"]), (nunchi.Memory(), []), (None, [])],
)
async def test_only_a_shared_room_is_recalled_elsewhere(autojump_clock, memory, found):
    participant = ScriptedParticipant()
    async with open_world() as world:
        agent = scripted_agent(participant, memory=memory)
        place = nunchi.Place(platform="scripted", id="help", continuity_scope_id="h", kind="group")
        help = await world.runtime.join(agent, room=place, send=nunchi.Outlet())
        await help.observe(message("help0", FREEZE), context_only=True)
        await world.runtime.attach(chat := ScriptedTransport(agent))
        await chat.say("ops", "m1", "when does the installer freeze start?")
        await world.quiet()
    assert [hit.event_id for hit in participant.turns[0].recalled] == found


async def test_look_ups_are_bounded_and_noted_without_the_text(autojump_clock):
    async def curious(turn):
        for _ in range(8):
            hits = await turn.search("freeze")
        with pytest.raises(nunchi.TurnError, match="8 times"):
            await turn.search("freeze")
        return nunchi.Say(hits[0].text)

    async with open_world() as world:
        await world.runtime.attach(
            chat := ScriptedTransport(scripted_agent(curious, limits=NARROW))
        )
        await fill(chat)
        await chat.say("ops", "m1")
        await world.quiet()
        await world.runtime.flush()
        notes = notes_of(world)
    assert chat.posts[0].action.text == FREEZE
    assert len(notes) == 8
    assert notes[0][1].startswith('search "freeze": message ops0 in ops')
    assert "Friday" not in str(notes)


async def test_a_source_that_hangs_or_raises_costs_one_look_up(autojump_clock):
    class Broken:
        name = "git"

        def look_ups(self):
            return []

        async def look_up(self, tool, arguments):
            await trio.sleep_forever()

        async def relevant(self, text, limit):
            raise SystemExit

    async def persistent(turn):
        return nunchi.Say((await turn.call("git.log", {})).text)

    agent = scripted_agent(persistent, limits=nunchi.Limits(), tools=[Broken()], knowledge=Broken())
    async with open_world() as world:
        await world.runtime.attach(chat := ScriptedTransport(agent))
        await chat.say("ops", "m1")
        await world.quiet()
    assert chat.posts[0].action.text == "no answer within 120 s"


async def test_deleting_a_recalled_message_ends_the_session_that_saw_it(autojump_clock):
    participant = ScriptedSessions()
    async with open_world() as world:
        await world.runtime.attach(
            chat := ScriptedTransport(
                scripted_agent(participant, limits=NARROW, memory=nunchi.Memory())
            )
        )
        await fill(chat)
        for event_id in ("m1", "m2", "m3"):
            if event_id == "m3":
                await chat.room("ops").delete("ops0")
            await chat.say("ops", event_id, "when does the installer freeze start?")
            await world.quiet()
    assert participant.turns[0].recalled
    assert [turn.session is not None for turn in participant.turns] == [False, True, False]


@pytest.mark.parametrize("report_results", [True, None])
@pytest.mark.parametrize(
    ("policy", "status"),
    [({}, "sent"), ({"requester": "kai"}, "denied"), ({"needs_approval": True}, "timed-out")],
)
async def test_the_agent_is_told_how_its_proposal_ended_if_it_expects_that(
    autojump_clock, policy, status, report_results
):
    seats = ScriptedCapability()

    async def book(turn):
        return nunchi.Say(turn.result["status"]) if turn.result else seats.proposal("m1")

    async with open_world() as world:
        allowed = permit(world.directory, seats.capability, report_results=report_results, **policy)
        await world.runtime.attach(
            chat := ScriptedTransport(scripted_agent(book, authorization=allowed))
        )
        await chat.say("ops", "m1")
        await trio.sleep(1000)
    assert [post.action.text for post in chat.posts] == ([status] if report_results else [])


@pytest.mark.parametrize(("varies", "turns"), [(False, 2), (True, 9)])
async def test_a_chain_of_proposals_is_bounded(autojump_clock, varies, turns):
    seats = ScriptedCapability()

    async def insist(turn):
        return seats.proposal("m1", str(len(seats.booked) * varies))

    async with open_world() as world:
        allowed = permit(world.directory, seats.capability, report_results=True)
        await world.runtime.attach(
            chat := ScriptedTransport(scripted_agent(insist, authorization=allowed))
        )
        await chat.say("ops", "m1")
        await world.quiet()
    assert len(world.turns()) == turns
