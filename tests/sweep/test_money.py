"""The budget's account and fall-back models, under a fault at each step."""

import json

import pytest

from nunchi_actors import Budget, Model, Price, Say, Usage
from nunchi_actors.models.fallback import participant_of
from nunchi_actors.testing import ScriptedParticipant, ScriptedTransport, scripted_agent, sweep
from tests.sweep.casts import ScriptedSessions
from tests.sweep.sizes import IS_FULL

DOLLAR = Price(input=1e6, output=0)


async def spend_and_fall_back(world):
    calls = []

    async def answer(turn):
        calls.append(turn.wake.trigger_event_id)
        turn.spend(Usage(1, 0))
        if calls[-1] == "m2" and calls.count("m2") == 1:
            raise ValueError("the first model is down")
        return Say("hello")

    big, small = ScriptedSessions(default=answer), ScriptedParticipant(default=answer)
    participant = participant_of([(big, Model("big", DOLLAR)), (small, Model("small", DOLLAR))])
    chat = ScriptedTransport(scripted_agent(participant, budget=Budget(usd_per_month=100)))

    @world.invariant
    def every_call_is_counted_once():
        assert sum(line["usd"] or 0 for turn in world.turns() for line in turn.spent) == len(calls)
        if not world.journal.loss():
            rows = world.store.database.execute("SELECT value FROM settings WHERE name = 'spent'")
            stored = [max(json.loads(value)["vigil"][0].values()) for (value,) in rows]
            assert sum(stored) == len(calls)

    world.invariant(lambda: not big.missing and len(big.sessions) <= 2)
    await world.runtime.attach(chat)
    await chat.say("ops", "m1")
    await chat.say("dev", "d1")  # It waits for the first turn to show what one costs.
    await world.quiet()
    await chat.say("ops", "m2")
    world.expect("ops", "sent", "sent")
    world.expect("dev", "sent")


@pytest.mark.parametrize("seed", range(2 if IS_FULL else 1))
def test_no_fault_loses_a_charge_or_keeps_a_failed_session(seed):
    print(sweep(spend_and_fall_back, seeds=[seed], every=7 if IS_FULL else 25))
