"""The sandbox's file system: empty, but for what is shown, at the paths that it has outside."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from nunchi_actors.errors import BackendError
from nunchi_actors.rules.text import visible

Kind = Literal["empty", "readable", "writable", "hidden"]

_MAX_LINKS = 40

# Not all of /etc, which holds the system's secrets and may hold the operator's.
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"),
    *("/etc/group", "/etc/passwd", "/etc/nsswitch.conf", "/etc/localtime", "/etc/os-release"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates"),
    *("/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/crypto-policies"),
)


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(path))


class Mounts:
    """A deeper path overrides the one around it. For one path, the last word counts."""

    def __init__(self, writable: Iterable[Path]) -> None:
        self._untrusted = set(map(real, writable))
        self._kinds: dict[Path, Kind] = {}
        self._links: dict[Path, str] = {}

    def add(self, kind: Kind, paths: Iterable[Path | str]) -> None:
        for path in paths:
            if kind == "empty":
                self._kinds.setdefault(self._follow(Path(path)), kind)
            elif os.path.exists(path) and kind == "hidden":
                self._kinds[real(path)] = kind
            elif os.path.exists(path):
                self._kinds[self._follow(Path(path), self._untrusted)] = kind

    def arguments(self) -> list[str]:
        arguments: list[str] = []
        for path in sorted({*self._kinds, *self._links}):
            kind, around, name = self._kinds.get(path), self._around(path), str(path)
            is_shown = around in ("readable", "writable")
            if kind is None and not is_shown:
                arguments += ["--symlink", self._links[path], name]
            elif kind == "empty" and not is_shown:
                arguments += ["--dir", name]
            elif kind == "hidden" and is_shown:
                arguments += ["--tmpfs", name] if path.is_dir() else ["--ro-bind", os.devnull, name]
            elif kind == "writable" or (kind == "readable" and not is_shown):
                arguments += ["--bind" if kind == "writable" else "--ro-bind", name, name]
        return arguments

    def _around(self, path: Path) -> Kind | None:
        kinds = (self._kinds.get(parent) for parent in path.parents)
        return next((kind for kind in kinds if kind not in (None, "empty")), None)

    def _follow(self, path: Path, untrusted: Collection[Path] = ()) -> Path:
        """The real path. The links on the way are noted, to be made again inside."""
        reached, ahead, links = Path("/"), list(path.absolute().parts), 0
        while ahead:
            if reached in untrusted:
                # With a link or a #! line there, the program would choose what it is shown next.
                detail = f"{path} is inside the writable {reached}; move one of them"
                raise BackendError("not-confined", visible(detail))
            name = ahead.pop(0)
            step = reached.parent if name == ".." else reached / name
            if os.path.islink(step) and links < _MAX_LINKS:
                links += 1
                self._links[step] = os.readlink(step)
                ahead[:0] = Path(self._links[step]).parts
            else:
                reached = step
        return reached
