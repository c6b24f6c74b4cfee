"""The MCP server on standard input and output. It holds no token, and opens no journal."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import trio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from nunchi_actors.models.prompts import user_message
from nunchi_actors.operator.errors import ControlError

from .link import Link, Unanswered
from .tools import INSTRUCTIONS, TOOLS

_CHANNEL = "claude/channel"


async def serve_mcp(state_directory: Path, agent_id: str) -> None:
    """Until the harness closes standard input."""
    link, greeted = Link(state_directory, agent_id), trio.Event()

    async def on_initialized(*_: object) -> None:
        greeted.set()

    async def list_tools(*_: object) -> types.ListToolsResult:
        greeted.set()  # The newer protocol has no handshake.
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in TOOLS])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await link.call(call.name, call.arguments or {})
        except ControlError as error:
            verdict = "unknown" if isinstance(error, Unanswered) else "refused"
            return types.CallToolResult(content=[_text(f"{verdict}: {error}")], is_error=True)
        return types.CallToolResult(
            content=[_text(user_message(result))], structured_content=result
        )

    async def push(turn: Mapping[str, Any]) -> None:
        await greeted.wait()
        params = {"content": user_message(turn), "meta": {"request_id": turn["request_id"]}}
        method = f"notifications/{_CHANNEL}"
        notification = types.JSONRPCNotification(jsonrpc="2.0", method=method, params=params)
        await outgoing.send(SessionMessage(notification))

    server = Server(
        "nunchi-trio",
        version=version("nunchi-trio"),
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.add_notification_handler(
        "notifications/initialized", types.NotificationParams, on_initialized
    )
    options = server.create_initialization_options(experimental_capabilities={_CHANNEL: {}})
    async with stdio_server() as (incoming, outgoing), trio.open_nursery() as nursery:
        nursery.start_soon(link.stay_attached, push)
        await server.run(incoming, outgoing, options)
        nursery.cancel_scope.cancel()


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)
