"""An agent on a small model that runs on this machine, with no key and no server."""

from .participant import DEFAULT_MODEL, EmbeddedParticipant, EmbeddedSettings

__all__ = ["DEFAULT_MODEL", "EmbeddedParticipant", "EmbeddedSettings"]
