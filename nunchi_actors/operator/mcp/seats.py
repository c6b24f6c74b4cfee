"""The running process's end: it lets `nunchi-trio mcp` reach the seats.

A client keeps one `attend` connection open, and is present for as long as that lasts. Each tool
call is a connection of its own, so hanging up cancels exactly that call.
"""

import logging
import os
import secrets
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import trio

from nunchi_actors.operator.errors import ControlError
from nunchi_actors.operator.sockets import RequestSocket, send_document
from nunchi_actors.participants.mcp import McpSeat
from nunchi_actors.ports import Agent
from nunchi_actors.runtime import Runtime

from . import MAX_REQUEST_BYTES, SOCKET_NAME
from .calls import ToolCalls

logger = logging.getLogger(__name__)


class McpSeats:
    """Start it with `await runtime.start_service("mcp", McpSeats(runtime, directory, agents))`."""

    def __init__(
        self, runtime: Runtime, state_directory: str | os.PathLike[str], agents: Iterable[Agent]
    ) -> None:
        self._runtime = runtime
        self._directory = Path(state_directory)
        self._seated = {
            a.id: (a, a.participant) for a in agents if isinstance(a.participant, McpSeat)
        }
        self._clients: dict[str, ToolCalls] = {}

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        socket = RequestSocket(
            self._directory / SOCKET_NAME,
            self._answer,
            max_request_bytes=MAX_REQUEST_BYTES,
            serves="`nunchi-trio mcp`",
        )
        with ExitStack() as subscriptions:
            for _, seat in self._seated.values():
                subscriptions.callback(self._runtime.subscribe(seat.turn_ended))
            await socket.serve(task_status=task_status)

    async def _answer(self, request: Any, stream: trio.SocketStream) -> Any:
        async def cancel_on_hang_up() -> None:
            await stream.receive_some(1)
            nursery.cancel_scope.cancel()

        result = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on_hang_up)
            match request:
                case {"attend": str(agent_id)}:
                    await self._attend(agent_id, stream)
                case {"client": str(token), "tool": str(tool), "arguments": dict(arguments)}:
                    given = {key: value for key, value in arguments.items() if value is not None}
                    result = await self._call(token, tool, given)
                case _:
                    raise ControlError("this socket takes only the requests of `nunchi-trio mcp`")
            nursery.cancel_scope.cancel()
        return result

    async def _attend(self, agent_id: str, stream: trio.SocketStream) -> None:
        if agent_id not in self._seated:
            raise ControlError(f"the running process has no agent {agent_id} of kind mcp")
        (agent, seat), token = self._seated[agent_id], secrets.token_hex(16)
        announced: set[str] = set()
        with seat.client() as client:
            self._clients[token] = ToolCalls(self._runtime, self._directory, agent, client)
            logger.info("an MCP client has come for %s", agent_id)
            try:
                await send_document(stream, {"result": token})
                while True:
                    await send_document(stream, await client.next_announcement(announced))
            finally:
                del self._clients[token]
                logger.info("an MCP client of %s has left", agent_id)

    async def _call(self, token: str, tool: str, arguments: dict[str, Any]) -> Any:
        if token not in self._clients:
            raise ControlError("the running process has restarted; call again")
        return await self._clients[token].call(tool, arguments)
