import trio

import nunchi_actors as nunchi
from nunchi_actors.testing import message, scripted_agent, sweep


class Pager(nunchi.Outlet):
    name = "pager"

    def __init__(self, agent):
        self.agents, self.pages = [agent], []

    async def run(self, venue, *, task_status):
        place = nunchi.Place(platform="pager", id="ops", continuity_scope_id="pager:ops")
        task_status.started()
        await venue.room(self.agents[0], place, self).observe(message("m1", "Is it down?"))
        await trio.sleep_forever()

    async def send(self, effect):
        await trio.lowlevel.checkpoint()  # Your network call goes here.
        self.pages.append(effect.id)
        return nunchi.Delivery(status="sent")


async def one_question(world):
    pager = Pager(scripted_agent())

    @world.invariant
    def pages_match_the_journal():
        assert pager.pages == [t.request_id for t in world.turns() if t.outcome == "sent"]

    await world.runtime.attach(pager)


def test_every_fault_at_every_step():
    print(sweep(one_question, seeds=1))
