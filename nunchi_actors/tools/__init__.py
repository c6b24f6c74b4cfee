"""An agent's tools, from MCP servers. The MCP client is imported only when one of them starts."""

from .server import McpServer, ToolSettings

__all__ = ["McpServer", "ToolSettings"]
