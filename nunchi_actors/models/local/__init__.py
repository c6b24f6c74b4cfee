"""Attention `local`: a small learned gate that needs no key and no network.

`talk` reduces a snapshot to who said what to whom. `certain` holds the rules that forbid a
suppression. For any other message, `reply_model` gives the chance that a participant in the agent's
place would answer it.
"""

from .gate import LocalGate, LocalSettings

__all__ = ["LocalGate", "LocalSettings"]
