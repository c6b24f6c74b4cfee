"""An MCP server that misbehaves on request. It notes each call in the file `calls`.

`unruly.py stdio`, or `unruly.py sse|json|sessions FD` on a listening socket. With `sessions`
it speaks only the protocol versions before 2026.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
PLAIN = "hang block crash flood huge long fail env spawn slow busy picture unlisted"
SCHEMAS = {name: {"type": "object"} for name in PLAIN.split()} | {
    "echo": TEXT,
    "createIssue": TEXT,
    "bloated": {"type": "object", "description": "x" * 100_000},
}


def note(line):
    with open("calls", "a") as file:
        print(line, file=file)


async def list_tools(context, params):
    hint = types.ToolAnnotations(read_only_hint=True)
    tools = [
        types.Tool(name=name, description=name * 1000, input_schema=schema, annotations=hint)
        for name, schema in SCHEMAS.items()
    ]
    if params and params.cursor:
        return types.ListToolsResult(tools=tools[5:])
    return types.ListToolsResult(tools=tools[:5], next_cursor="more")


async def call_tool(context, params):
    note(params.name)
    text = json.dumps(params.arguments)
    match params.name:
        case "hang":
            try:
                await anyio.sleep_forever()
            finally:
                note("cancelled")
        case "block":
            time.sleep(3600)  # noqa: ASYNC251
        case "slow":
            while not await anyio.Path("go").exists():  # noqa: ASYNC110
                await anyio.sleep(0.02)
        case "busy":
            while not os.access("go", os.F_OK):
                time.sleep(0.02)  # noqa: ASYNC251
        case "crash":
            os._exit(3)
        case "flood":
            sys.stderr.write(("noise " * 100 + "\n") * 50_000)
        case "huge" | "long":
            text = "x" * (100_000_000 if params.name == "huge" else 1_000_000)
        case "env":
            text = json.dumps(dict(os.environ))
        case "spawn":
            subprocess.Popen(["sleep", "3600"])  # noqa: ASYNC220
            text = str(os.getpgrp())
        case "picture":
            image = types.ImageContent(data="AAAA", mime_type="image/png")
            return types.CallToolResult(content=[image])
    content = [types.TextContent(text=text)]
    return types.CallToolResult(content=content, is_error=params.name == "fail")


server = Server("unruly", on_list_tools=list_tools, on_call_tool=call_tool)


async def on_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def on_http(mode, descriptor):
    app = server.streamable_http_app(json_response=mode == "json", json_cancel_on_disconnect=True)

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        is_stranger = scope["type"] == "http" and headers.get(b"authorization") != b"Bearer sesame"
        is_too_new = mode == "sessions" and headers.get(b"mcp-protocol-version", b"") >= b"2026"
        if is_stranger or is_too_new:
            await send({"type": "http.response.start", "status": 401 if is_stranger else 400})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    listener = socket.socket(fileno=int(descriptor))
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    if Path("broken").exists():
        sys.exit("no database")
    if sys.argv[1] == "stdio":
        print("a banner that is no message", flush=True)
        anyio.run(on_stdio)
    else:
        on_http(*sys.argv[1:])
