"""Headless Claude Code, without tools, as a participant and as attention."""

from .settings import ClaudeCodeAttentionSettings, ClaudeCodeSettings

__all__ = ["ClaudeCodeAttentionSettings", "ClaudeCodeSettings"]
