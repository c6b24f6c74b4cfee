"""An agent on a small model that runs on this machine, with no key and no server."""

from .participant import EmbeddedParticipant, EmbeddedSettings

__all__ = ["EmbeddedParticipant", "EmbeddedSettings"]
