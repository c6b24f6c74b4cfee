"""Attention `local`: a small gate that needs no key.

`talk` reduces a snapshot to who said what to whom. `certain` holds the rules that forbid a
suppression. For any other message, `reply_model` gives the chance that a participant in the agent's
place would answer it, and `reasons` puts that into words. `subject` compares a message with the
agent's topics. `asked` is the strict gate, which takes the place of the rules and the reply model.
"""

from .gate import LocalGate
from .settings import LocalSettings

__all__ = ["LocalGate", "LocalSettings"]
