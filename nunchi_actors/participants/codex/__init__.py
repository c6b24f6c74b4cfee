"""Headless Codex, without tools, as a participant."""

from .settings import CodexSettings

__all__ = ["CodexSettings"]
