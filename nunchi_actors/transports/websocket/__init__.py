"""The `websocket` transport, and the small server that it shares with the web console."""

from .access import LOOPBACK, Address
from .transport import WebSocketSettings, WebSocketTransport, read_token

__all__ = ["LOOPBACK", "Address", "WebSocketSettings", "WebSocketTransport", "read_token"]
