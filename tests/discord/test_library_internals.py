"""Pins each private name of discord.py that the transport uses, with the reason for it."""

import ast
import asyncio
import inspect
from pathlib import Path

import discord
import pytest
from discord.gateway import DiscordWebSocket, KeepAliveHandler

from nunchi_actors import transports
from tests.discord.harness import scene_in

# The name, the reason, and the line of discord.py that gives it the meaning that we rely on.
PINNED = {
    "_from_json": (
        "orjson refuses half a surrogate pair, so anybody's message could end the session",
        (DiscordWebSocket.received_message, "utils._from_json(msg)"),
    ),
    "_connection": (
        "only its parsers give raw events in order, and without raising at a missing field",
        (DiscordWebSocket.from_client, "ws._discord_parsers = client._connection.parsers"),
    ),
    "_update_references": (
        "a socket whose handshake fails or hangs is never returned, and must still be closed",
        (DiscordWebSocket.from_client, "client._connection._update_references(ws)"),
    ),
    "_keep_alive": (
        "it has the heartbeat's interval, and is a thread that must end before the loop does",
        (DiscordWebSocket.received_message, "self._keep_alive = KeepAliveHandler("),
    ),
}


def test_the_transports_use_no_other_private_name():
    used = set()
    for path in Path(transports.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        names = {node.name for node in nodes if isinstance(node, ast.alias)}
        names |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
        names |= {
            node.attr
            for node in nodes
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
        }
        names -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        parts = {part for name in names for part in name.split(".")}
        used |= {part for part in parts if part.startswith("_") and not part.endswith("__")}
    assert used == PINNED.keys()


@pytest.mark.parametrize("name", PINNED)
def test_discord_py_still_uses_it_as_we_expect(name):
    reason, (function, line) = PINNED[name]
    assert line in inspect.getsource(function), reason


def test_the_heartbeat_is_a_thread_with_an_interval():
    async def heartbeat():
        socket = DiscordWebSocket(None, loop=asyncio.get_running_loop())
        socket._max_heartbeat_timeout = 1
        return KeepAliveHandler(ws=socket, interval=7)

    made = asyncio.run(heartbeat())
    assert made.interval == 7 and not made.is_alive()


async def test_half_a_surrogate_pair_does_not_end_the_session(tmp_path, monkeypatch):
    import orjson

    monkeypatch.setattr(discord.utils, "_from_json", orjson.loads)  # As discord.py sets it.
    async with scene_in(tmp_path) as scene:
        wake = await scene.wake_for(scene.discord.say("half \ud800"))
        assert len(scene.discord.gateway.identifies) == 1
    assert wake.events[-1].text == "half \ufffd"
