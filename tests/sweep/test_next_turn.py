"""The kit's demand for one more turn does not depend on how fast a transport reconnects."""

import pytest
import trio

from nunchi_actors.testing import ScriptedTransport, Violation, scripted_agent, sweep


def sweep_losses(pauses):
    class Slow(ScriptedTransport):
        """After each pause of a reconnect it ends the open work, as a new Discord session does."""

        has_run = False

        async def run(self, venue, *, task_status):
            for seconds in pauses if self.has_run else ():
                await trio.sleep(seconds)
                venue.cancel()
            self.has_run = True
            await super().run(venue, task_status=task_status)

    async def scenario(world):
        await world.runtime.attach(chat := Slow(scripted_agent()))
        await chat.say("ops", "m1")
        world.expect("ops", "sent")

    sweep(scenario, faults=["transport-loss", "cancel"], seeds=1)


@pytest.mark.parametrize("pauses", [[0.1], [3], [2, 2]], ids=str)
def test_a_turn_that_the_reconnect_cancels_is_asked_for_again(pauses):
    sweep_losses(pauses)


@pytest.mark.parametrize(("pauses", "fate"), [([2] * 99, "cancelled"), ([999], "timed-out")])
def test_a_transport_that_never_lets_a_turn_end_is_still_caught(pauses, fate):
    with pytest.raises(Violation, match=f"no next turn: .* ended as {fate}"):
        sweep_losses(pauses)
