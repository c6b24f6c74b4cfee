"""Finding the running process, for the commands that act on it."""

from pathlib import Path

from nunchi_actors.cli.options import config_file, find_state
from nunchi_actors.cli.output import complain
from nunchi_actors.errors import ConfigError
from nunchi_actors.operator.address import SOCKET_NAME


def find_process(path: Path | None, pin: str | None, state_directory: Path | None) -> Path:
    """The state directory, in which its control socket is."""
    from nunchi_actors.config import stated_state_directory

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
