"""An agent's documents: found, read, indexed and searched."""

from .documents import Documents

__all__ = ["Documents"]
