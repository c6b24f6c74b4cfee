import trio

import nunchi_actors as nunchi
from nunchi_actors.testing import message, sweep, transport_scenario


class Pager(nunchi.Outlet):
    def __init__(self, agent):
        self.name, self.agents, self.pages = "pager", [agent], []

    async def run(self, venue, *, task_status):
        task_status.started()
        place = nunchi.Place(platform="pager", id="ops", continuity_scope_id="pager:ops")
        await venue.room(self.agents[0], place, self).observe(message("m1", "Is it down?"))
        await trio.sleep_forever()

    async def send(self, effect):
        if isinstance(effect.action, nunchi.React):
            return nunchi.Delivery(status="unavailable", detail="a pager takes no reactions")
        self.pages.append(effect.action.text)  # Your network call goes here.
        return nunchi.Delivery(status="sent")


def test_every_fault_at_every_step():
    print(sweep(transport_scenario(Pager, posts=lambda pager: pager.pages), seeds=1))
