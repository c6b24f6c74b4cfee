"""The workspace's root folder, and what makes it fit to write in."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Self

from attrs import frozen

from nunchi_actors.errors import ConfigError

FOLDER_MODE = 0o700


class Unfit(ConfigError):
    def __init__(self, fault: str, remedy: str) -> None:
        super().__init__(f"{fault}; {remedy}")
        self.fault = fault
        self.remedy = remedy


@frozen
class Root:
    configured: Path
    real: Path  # Where it led at the start. A link that appears later redirects nothing.

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        return cls(Path(path).absolute(), Path(os.path.realpath(path)))

    def holds(self, path: Path) -> bool:
        # By identity too, because a file system may ignore case.
        real = Path(os.path.realpath(path))
        return real.is_relative_to(self.real) or any(map(self._is, (real, *real.parents)))

    def create(self) -> None:
        """Make the folder if it is missing. Raises `Unfit`."""
        try:
            with suppress(FileExistsError):
                self.real.mkdir(FOLDER_MODE, parents=True)
            self.require_private(os.lstat(self.real))
        except OSError as error:
            raise self.unreachable(error) from None

    def unreachable(self, error: OSError) -> Unfit:
        fault = f"the workspace {self.configured} cannot be used: {error.strerror}"
        return Unfit(fault, "give workspace_root a folder that this user can create")

    def require_private(self, status: os.stat_result) -> None:
        subject, path = f"the workspace {self.configured}", quote(str(self.real))
        if not stat.S_ISDIR(status.st_mode):
            raise Unfit(f"{subject} is not a folder", "give workspace_root a folder of its own")
        if status.st_uid != os.geteuid():
            raise Unfit(f"{subject} belongs to another user", f"chown {os.geteuid()} {path}")
        if (mode := status.st_mode & 0o777) != FOLDER_MODE:
            raise Unfit(f"{subject} has the mode {mode:04o}, not 0700", f"chmod 700 {path}")

    def _is(self, path: Path) -> bool:
        with suppress(OSError):
            return path.samefile(self.real)
        return False
