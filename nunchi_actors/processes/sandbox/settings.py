"""The keys that confine a participant's program."""

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import Setup
from nunchi_actors.ports.validators import one_of

from .addresses import Address
from .dialling import Dialler
from .mounts import real
from .sandbox import Sandbox


@frozen(kw_only=True, slots=False)  # Without slots, so that it can be a second base class.
class NetworkKeys:
    network: Literal["open", "llm_only"] = field(
        default="open", validator=one_of("open", "llm_only")
    )
    egress_allowlist: tuple[str, ...] = field(default=())
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()

    @egress_allowlist.validator
    def _only_addresses(self, _attribute: Any, entries: tuple[str, ...]) -> None:
        for number, entry in enumerate(entries, 1):
            try:
                Address.parse(entry)
            except ValueError:  # Not quoted back: a URL may hold a password.
                raise ValueError(
                    f'egress_allowlist takes exact "host:port" entries, such as '
                    f'"api.example.com:443"; entry {number} is not one'
                ) from None

    def sandbox(self, setup: Setup) -> Sandbox | None:
        """None for an open network. Whether it can run here is `Sandbox.try_out`'s to say."""
        if self.network == "open":
            if self.egress_allowlist or self.readable or self.writable:
                keys = "egress_allowlist, readable and writable"
                raise ConfigError(f'{keys} limit nothing without network = "llm_only"')
            return None
        homes = _homes(setup)
        private = tuple(map(real, (setup.state_directory, *sorted(setup.private_files))))
        for path in (*self.readable, *self.writable):
            _check_shown(path, path in self.writable, homes, private)
        return Sandbox(
            search_path=setup.environ.get("PATH", os.defpath),
            allowed=frozenset(map(Address.parse, self.egress_allowlist)),
            readable=self.readable,
            writable=self.writable,
            homes=homes,
            private=private,
            dialler=Dialler.of(setup.environ),
        )


def _homes(setup: Setup) -> tuple[Path, ...]:
    homes = [setup.environ.get("HOME", "")]
    with suppress(KeyError):
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    # A service account's home may be a directory of the system, such as /usr/sbin.
    system = {Path(path) for path in ("/", "/usr", "/usr/bin", "/usr/sbin", "/bin", "/sbin")}
    return tuple({real(home) for home in homes if os.path.isabs(home)} - system)


def _check_shown(
    path: Path, is_writable: bool, homes: tuple[Path, ...], private: tuple[Path, ...]
) -> None:
    key, shown = "writable" if is_writable else "readable", real(path)
    if not shown.exists():
        raise ConfigError(f"{key} names {path}, which does not exist")
    if shown in homes or shown == Path("/") or any(map(shown.is_relative_to, private)):
        raise ConfigError(f"{key} names {path}, which a confined program must not see")
    # It could rename a directory on the way, and put its own in that place.
    if is_writable and (held := [p for p in (*homes, *private) if p.is_relative_to(shown)]):
        raise ConfigError(f"writable names {path}, which holds {held[0]}; name a smaller one")
