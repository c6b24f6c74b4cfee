"""The web console, the health endpoint and the metrics, on one port."""

from .console import DEFAULT_PORT, Console, Tokens

__all__ = ["DEFAULT_PORT", "Console", "Tokens"]
