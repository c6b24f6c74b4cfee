"""The commands that copy the journal out and back: `backup` and `restore`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import ConfigPath, ConfigPin, StateDirectory, find_state
from .output import say

_File = Annotated[Path, typer.Argument(metavar="PATH", help="The backup's file.")]


def backup(
    path: _File,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Copy the journal to a file, during a run or after it."""
    from nunchi_actors.journal import back_up

    back_up(find_state(config, config_sha256, state_directory), path, replace=force)
    say([f"backed up to {path} ({path.stat().st_size:,} bytes)"])


def restore(
    path: _File,
    force: Annotated[bool, typer.Option("--force", help="Replace the present journal.")] = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Put a backup in the place of the journal, while nothing runs."""
    from nunchi_actors.journal import restore_backup

    directory = find_state(config, config_sha256, state_directory)
    restore_backup(directory, path, replace=force)
    say([f"restored {path} to {directory}; nothing from before the next start will be answered"])
