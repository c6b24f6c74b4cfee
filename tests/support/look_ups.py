"""Documents and a tool server to look things up in, and a room whose agent has them."""

from contextlib import asynccontextmanager

import trio

import nunchi_actors as nunchi
from nunchi_actors.ports import Passage, Tool, ToolResult

SEARCH = {"kind": "search", "query": "freeze"}
CALL = {"kind": "call", "tool": "git.log", "arguments": {"count": 3}}
FREEZE = Passage(text="The freeze starts on Friday.", path="docs/release.md", heading="Dates")


class Shelf:
    async def search(self, query, limit):
        if query == "broken":
            raise OSError("the disk is gone")
        return [FREEZE]

    async def relevant(self, text, limit):
        return []


class Git:
    name = "git"

    def __init__(self, *names):
        self.names, self.calls = names or ("git.log",), []

    def look_ups(self):
        schema = {"properties": {"count": {"type": "integer"}}}
        return [Tool(name=name, description="Lists commits.", schema=schema) for name in self.names]

    async def look_up(self, tool, arguments):
        self.calls.append((tool, arguments))
        return ToolResult("abc123 Mend the installer")


class Room:
    def __init__(self):
        self.sent, self.turns, self.has_sent = [], [], trio.Event()

    async def send(self, action):
        self.sent.append(action.text)
        self.has_sent.set()
        return nunchi.Delivery(status="sent")

    async def ask(self, id="m1"):
        await self.room.observe(nunchi.Message(id=id, author_id="zoe", text="when is the freeze?"))
        await self.room.wait_idle()
        return self.turns[-1].outcome


@asynccontextmanager
async def equipped(directory, participant, git=None):
    room, sources = Room(), {"knowledge": Shelf(), "tools": [git or Git()]}
    agent = nunchi.Agent(id="vigil", participant=participant, manners=None, **sources)
    async with nunchi.open_runtime(directory, on_turn=room.turns.append) as room.runtime:
        room.room = await room.runtime.join(agent, room="ops", send=room.send)
        yield room
