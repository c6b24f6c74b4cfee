"""The session files of Claude Code and Codex in a state directory, whichever agent they are of."""

import shutil
from collections.abc import Callable
from pathlib import Path

from .files import empty_unless_in_use, own_entries


def remove_sessions(state_directory: Path, is_ended: Callable[[str], bool]) -> None:
    """Remove the sessions with these ids, and what killed programs left. Raises `OSError`."""
    folders = own_entries(state_directory / "claude-code-participant-config" / "projects")
    for kind in ("claude-code", "codex"):
        for agent in own_entries(state_directory / f"{kind}-agents"):
            folders.append(agent / "sessions")
            for role in ("participant", "attention"):
                empty_unless_in_use(agent / f"{role}-runs")
    for folder in folders:
        for path in own_entries(folder):
            if is_ended(path.name.partition(".")[0]):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
