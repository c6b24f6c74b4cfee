"""Finding the running process, for the commands that act on it."""

from pathlib import Path
from typing import Any

from nunchi_actors.errors import ConfigError

from .options import config_file, find_state
from .output import complain

Target = tuple[Path | None, str | None, Path | None]  # The arguments of `find_state`.


def ask_process(target: Target, command: str, **arguments: str | None) -> Any:
    from nunchi_actors.operator.client import ask

    return ask(_state_directory(*target), command, **arguments)


def _state_directory(path: Path | None, pin: str | None, state_directory: Path | None) -> Path:
    from nunchi_actors.config import stated_state_directory
    from nunchi_actors.operator.address import SOCKET_NAME

    try:
        return find_state(path, pin, state_directory)
    except ConfigError:
        # A half-finished edit must not stand between an operator and `stop`.
        file = config_file(path, pin)
        directory = file and stated_state_directory(file, pin)
        if not directory or not (directory / SOCKET_NAME).is_socket():
            raise
        complain(f"warning: {file} has problems, and would not start again; `doctor` lists them")
        return directory
