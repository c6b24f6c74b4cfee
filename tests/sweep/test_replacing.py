"""Replacing an agent, as `reload` does, under a fault at each step."""

import pytest
from attrs import evolve

from nunchi_actors import RoomSettings, Say
from nunchi_actors.testing import (
    ScriptedCapability,
    ScriptedParticipant,
    ScriptedTransport,
    permit,
    scripted_agent,
    sweep,
)
from nunchi_actors.testing.scripted import spin
from tests.sweep.sizes import IS_FULL


async def replace_during_turns_and_an_approval(world):
    seats = ScriptedCapability()

    async def book(turn):
        return Say("booked") if turn.result else seats.proposal("m2")

    def version(text):
        in_ops = RoomSettings(match="ops", change=lambda agent: evolve(agent, instructions=text))
        return scripted_agent(
            ScriptedParticipant({"m2": book}, default=Say(text)),
            authorization=permit(world.directory, seats.capability, needs_approval=True),
            rooms=[in_ops],
        )

    async def replace_again_and_again():
        for number in range(8):
            await world.runtime.replace_agents(version(f"version {number}"))
            await spin(5)

    world.invariant(lambda: not seats.reserved and len(seats.booked) <= 1)
    await world.runtime.attach(chat := ScriptedTransport(version("first")))
    world.start_soon(replace_again_and_again)
    await chat.say("ops", "m1")
    await chat.say("dev", "d1")
    await world.quiet()
    await chat.say("ops", "m2")
    if approval := await world.approval():
        await world.runtime.replace_agents(version("last"))
        await world.runtime.approve(approval.id)
    world.expect("ops", "sent", "sent", "sent")
    world.expect("dev", "sent")


@pytest.mark.parametrize("seed", range(2 if IS_FULL else 1))
def test_no_fault_breaks_an_invariant(seed):
    print(sweep(replace_during_turns_and_an_approval, seeds=[seed], every=7 if IS_FULL else 25))
