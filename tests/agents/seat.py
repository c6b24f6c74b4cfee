"""A participant in a room of the real runtime."""

import os
import subprocess
from collections import deque
from contextlib import asynccontextmanager

import nunchi_actors as nunchi

REJECTED = {"kind": "reply", "target_event_id": "never-shown"}


class Seat:
    def __init__(self):
        self.room = self.runtime = None
        self.turns, self.sent = deque(maxlen=16), []

    async def send(self, action):
        self.sent.append(action)
        return nunchi.Delivery(status="sent")

    async def hear(self, text):
        await self.room.observe(nunchi.Message(id=text, author_id="zoe", text=f"said {text}"))

    async def turn(self, text):
        """The outcome of the turn that a message starts."""
        await self.hear(text)
        return await self.outcome()

    async def outcome(self):
        await self.room.wait_idle()
        return self.turns[-1].outcome


@asynccontextmanager
async def seated(bench, participant, agent_id="vigil", **fields):
    seat = Seat()
    agent = nunchi.Agent(id=agent_id, participant=participant, **{"manners": None, **fields})
    async with nunchi.open_runtime(bench.state, on_turn=seat.turns.append) as seat.runtime:
        seat.room = await seat.runtime.join(agent, room="ops", send=seat.send)
        yield seat


def members_of(groups):
    """The living processes in these process groups."""
    listing = subprocess.run(
        ["ps", "-A", "-o", "pid=,pgid=,stat="],
        env={"PATH": os.defpath},
        capture_output=True,
        text=True,
        check=True,
    )
    rows = (line.split() for line in listing.stdout.splitlines())
    return [int(pid) for pid, group, state in rows if int(group) in groups and state[0] != "Z"]
