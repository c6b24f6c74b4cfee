"""The `websocket` transport, and the small server that it shares with the web console."""

from .access import LOOPBACK, Address
from .settings import WebSocketSettings, read_token
from .transport import WebSocketTransport

__all__ = ["LOOPBACK", "Address", "WebSocketSettings", "WebSocketTransport", "read_token"]
