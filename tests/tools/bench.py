"""Tool servers under a real runtime."""

import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import trio

import nunchi_actors as nunchi
from nunchi_actors.testing import permit
from nunchi_actors.tools import McpServer

UNRULY = [sys.executable, str(Path(__file__).with_name("unruly.py"))]
PATIENT = {"start_seconds": 200, "timeout_seconds": 200}


async def until(holds):
    while not holds():  # noqa: ASYNC110
        await trio.sleep(0.02)


def calls(folder):
    return (folder / "calls").read_text().split() if (folder / "calls").exists() else []


@contextmanager
def listening(folder, mode, port=0):
    """Yield the URL and the process of an unruly server on loopback."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        process = subprocess.Popen([*UNRULY, mode, str(fd)], pass_fds=[fd], cwd=folder, env={})
    try:
        yield url, process
    finally:
        process.kill()
        process.wait()


@contextmanager
def unruly(folder, mode="stdio", **keys):
    if mode == "stdio":
        yield McpServer(name="u", argv=[*UNRULY, mode], cwd=folder, **PATIENT | keys)
    else:
        with listening(folder, mode) as (url, _):
            yield McpServer(name="u", url=url, token="sesame", **PATIENT | keys)


class Chat:
    """An agent that looks up or proposes what it is asked to, and says what came of it."""

    def __init__(self, runtime, server):
        self.runtime, self.server = runtime, server
        self.said, self.turns, self.told, self.asked = [], [], [], []
        runtime.subscribe(self.turns.append)

    async def speak(self, turn):
        self.told = turn.capabilities
        if turn.result:
            return nunchi.Say(text=f"{turn.result['status']}: {turn.result['detail']}")
        name, arguments = self.asked[-1]
        if name not in self.server.capability_names:
            return nunchi.Say(text=(await self.server.look_up(name, arguments)).text)
        return nunchi.Propose(
            origin_event_id=turn.wake.trigger_event_id,
            capability=name,
            resource=nunchi.Resource(kind="tool", id=name),
            operation=arguments,
        )

    async def send(self, action):
        self.said.append(action.text)
        return nunchi.Delivery(status="sent")

    async def tell(self, name, /, **arguments):
        self.asked.append((name, arguments))
        await self.room.observe(nunchi.Message(id=f"m{len(self.asked)}", author_id="zoe", text="?"))

    async def ask(self, name, /, **arguments):
        await self.tell(name, **arguments)
        await self.room.wait_idle()

    async def approve(self):
        [approval] = self.runtime.approvals()
        ruling = await self.runtime.approve(approval.id)
        await self.room.wait_idle()
        return ruling


@asynccontextmanager
async def chatting(folder, server):
    authorization = permit(folder, *server.capabilities(), needs_approval=True, platform="python")
    async with nunchi.open_runtime(folder / "state") as runtime:
        await runtime.start_service("tools", server)
        chat = Chat(runtime, server)
        agent = nunchi.Agent(
            id="vigil", participant=chat.speak, authorization=authorization, manners=None
        )
        chat.room = await runtime.join(agent, room="ops", send=chat.send)
        yield chat
