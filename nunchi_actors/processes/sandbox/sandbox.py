"""Starts a program under bubblewrap with its proxy, and reads the keys that ask for that."""

import os
import pwd
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import trio
from attrs import field, frozen

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.kernel import plain_exceptions
from nunchi_actors.ports import Setup
from nunchi_actors.ports.validators import one_of
from nunchi_actors.processes.environment import CERTIFICATE_NAMES, PROXY_NAMES
from nunchi_actors.processes.running import Launcher, Program, Wrapper, run_program
from nunchi_actors.rules.text import visible

from .ledger import Ledger
from .mounts import SYSTEM, Mounts, files_of, locate, real, script_of
from .proxy import Address, Dialler, Proxy

PROXY_PORT = 3128  # Inside the namespace, where it is always free.

_NAMESPACES = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--as-pid-1")
_INIT = "/run/nunchi-trio/init.py"
_TRIAL_SECONDS = 60
_UNAVAILABLE = 'network = "llm_only" cannot be set up here'
_PROXY_VARIABLES = {
    **{n: f"http://127.0.0.1:{PROXY_PORT}" for n in PROXY_NAMES if n.lower() != "no_proxy"},
    "NODE_USE_ENV_PROXY": "1",
}


@frozen(kw_only=True)
class Sandbox:
    """What a confined program may see and reach. `wrapper` applies it to a run."""

    search_path: str  # Where bubblewrap is looked for.
    allowed: frozenset[Address]
    readable: tuple[Path, ...]
    writable: tuple[Path, ...]
    homes: tuple[Path, ...]  # Hidden, but for the parts that are shown.
    private: tuple[Path, ...]  # Hidden, but for the back end's own directories.
    dialler: Dialler = field(repr=False)

    def find_bubblewrap(self) -> str:
        """Return the path of `bwrap`, or raise `ConfigError`."""
        if sys.platform != "linux":
            raise ConfigError('network = "llm_only" needs Linux')
        if not (found := shutil.which("bwrap", path=self.search_path)):
            raise ConfigError(
                'network = "llm_only" needs bwrap on PATH; install the package bubblewrap'
            )
        return os.path.abspath(found)

    async def try_out(self) -> None:
        """Start an empty sandbox, and raise `ConfigError` if that cannot be done here."""
        launcher = Launcher(wrapper=self.wrapper())
        try:
            with trio.fail_after(_TRIAL_SECONDS):
                argv = [str(_python()), "-ISc", ""]
                await run_program(argv, env={}, cwd=Path("/"), label="bwrap", launcher=launcher)
        except trio.TooSlowError:
            raise ConfigError(f"{_UNAVAILABLE}: bwrap did not finish") from None
        except BackendError as error:
            hint = ". It needs unprivileged user namespaces" if "bwrap:" in error.detail else ""
            raise ConfigError(f"{_UNAVAILABLE}: {error.detail}{hint}") from None

    def wrapper(
        self,
        ledger: Ledger | None = None,
        *,
        provider: Collection[Address] = (),
        readable: Iterable[Path] = (),
        own: Iterable[Path] = (),
    ) -> Wrapper:
        """Return a `Wrapper` that confines a program.

        Without a ledger nothing would be recorded, so nothing is allowed.

        `own` are the back end's directories, writable although they are in the state directory.
        """
        if ledger is None:
            proxy = Proxy((), lambda *_: None, self.dialler)
        else:
            proxy = Proxy(self.allowed.union(provider), ledger.record, self.dialler)
        return partial(self._confine, proxy, tuple(readable), tuple(own))

    @asynccontextmanager
    async def _confine(
        self, proxy: Proxy, readable: Iterable[Path], own: Iterable[Path], program: Program
    ) -> AsyncIterator[Program]:
        """Yield the bubblewrap command for `program`, and serve its proxy meanwhile.

        All that it holds is closed without waiting, so no cancel can interrupt the cleanup.
        """
        cwd = (program.cwd or Path.cwd()).absolute()
        command = [self.find_bubblewrap(), *_NAMESPACES, *self._mounts(program, cwd, readable, own)]
        command += ["--proc", "/proc", "--dev", "/dev", "--chdir", str(cwd)]
        command += ["--ro-bind", str(Path(__file__).with_name("init.py")), _INIT]
        env = {name: value for name, value in program.env.items() if name not in PROXY_NAMES}
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command += ["--", str(_python()), "-IS", _INIT, str(theirs.fileno()), str(PROXY_PORT)]
            argv = (*command, *program.argv)
            with plain_exceptions():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_serve_when_handed_over, proxy, ours)
                    yield Program(argv, env | _PROXY_VARIABLES, None, (theirs.fileno(),))
                    nursery.cancel_scope.cancel()

    def _mounts(
        self, program: Program, cwd: Path, readable: Iterable[Path], own: Iterable[Path]
    ) -> list[str]:
        name, env = program.argv[0], program.env
        if not (executable := locate(name, env, cwd)):
            where = "" if os.sep in name else " on PATH"
            raise BackendError("program-not-found", f"{visible(name)} was not found{where}")
        found = [*files_of(executable, env), *files_of(_python(), {}), *readable]
        found += filter(None, [script_of(executable, program.argv[1:], cwd)])
        found += _named_paths(env, CERTIFICATE_NAMES)
        mounts = Mounts((*self.homes, *self.private), self.writable)
        mounts.add("readable", (*SYSTEM, executable, *filter(self._is_public, found)))
        mounts.add("readable", self.readable)
        mounts.add("writable", (*self.writable, *own))
        mounts.add("empty", (cwd, "/tmp", *_named_paths(env, ("HOME", "TMPDIR"))))
        return mounts.arguments()

    def _is_public(self, path: Path) -> bool:
        return not any(real(path).is_relative_to(private) for private in self.private)


def _python() -> Path:
    """Return the interpreter that runs `init.py`.

    Not a virtual environment's copy, which would not lead to the standard library.
    """
    return real(getattr(sys, "_base_executable", sys.executable))


def _named_paths(env: Mapping[str, str], names: Iterable[str]) -> list[Path]:
    return [Path(env[name]) for name in names if os.path.isabs(env.get(name, ""))]


async def _serve_when_handed_over(proxy: Proxy, lifeline: socket.socket) -> None:
    await trio.lowlevel.wait_readable(lifeline)
    # With CLOEXEC from the start, as another thread may be starting a program just now.
    _, [(_, _, data)], _, _ = lifeline.recvmsg(1, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
    with trio.socket.socket(fileno=int.from_bytes(data[:4], sys.byteorder)) as listening:
        await proxy.serve(trio.SocketListener(listening))


@frozen(kw_only=True, slots=False)  # Without slots, so that it can be a second base class.
class NetworkKeys:
    """The configuration keys that confine a participant's program."""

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
        """Return the sandbox, or None for an open network. `Sandbox.try_out` tests it."""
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
