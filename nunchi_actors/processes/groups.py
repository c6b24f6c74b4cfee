"""A program as the leader of a process group, which ends with its block or with this process."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio

from nunchi_actors.errors import BackendError
from nunchi_actors.rules.text import visible

from .launching import Program

logger = logging.getLogger(__name__)

_DEATH_SECONDS = 10  # Only a process stuck inside the kernel outlasts SIGKILL.
# Nothing is ever written, so `read` returns only when the kernel closes our end of the pipe.
_WATCHDOG = 'read -r line; kill -s KILL -- "-$1"'


@asynccontextmanager
async def open_group(
    program: Program, label: str, pipes: ExitStack, *, inherit_stderr: bool
) -> AsyncIterator[trio.Process]:
    """The group is dead once the block is left. If we are killed first, a watchdog kills it.

    The pipes close with `pipes`, so that what the group wrote last can still be read.
    """
    started = [process := await _start(program, label, pipes, inherit_stderr=inherit_stderr)]
    try:
        watchdog = Program(("/bin/sh", "-c", _WATCHDOG, "watchdog", str(process.pid)), {})
        started.append(await _start(watchdog, f"the watchdog of {label}", pipes))
        yield process
    finally:
        for leader in started:
            await _end(leader)


async def _start(
    program: Program, label: str, pipes: ExitStack, *, inherit_stderr: bool = False
) -> trio.Process:
    try:
        process = await trio.lowlevel.open_process(
            program.argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if inherit_stderr else subprocess.PIPE,
            env=program.env,
            cwd=program.cwd,
            pass_fds=program.pass_fds,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        code = "program-not-found" if isinstance(error, FileNotFoundError) else "program-failed"
        cause = visible(_why_not_started(error, program))
        raise BackendError(code, f"{label} could not start: {cause}") from None
    for pipe in (process.stdin, process.stdout, process.stderr):
        if isinstance(pipe, trio.lowlevel.FdStream):
            pipes.callback(pipe.close)
    return process


def _why_not_started(error: Exception, program: Program) -> str:
    name = program.argv[0]
    if program.cwd is not None and not program.cwd.is_dir():
        return f"its working directory {program.cwd} does not exist"
    if isinstance(error, FileNotFoundError):
        if os.sep in name and Path(program.cwd or "", name).exists():
            return f"the interpreter on the #! line of {name} was not found"
        return f"{name} was not found" + ("" if os.sep in name else " on PATH")
    if isinstance(error, PermissionError):
        return f"{name} is not executable"
    return f"{name}: {getattr(error, 'strerror', None) or error}"


async def _end(leader: trio.Process) -> None:
    """Return once no member of the group runs, however often the caller is cancelled."""
    _kill(leader.pid)
    with trio.move_on_after(_DEATH_SECONDS, shield=True) as patience:
        await leader.wait()
        # The other members are not our children, so nothing announces their end.
        while _kill(leader.pid) and not _only_zombies(leader.pid):  # noqa: ASYNC110
            await trio.sleep(0.005)
    if patience.cancelled_caught:
        logger.error("process group %d is still there after SIGKILL", leader.pid)


def _kill(group: int) -> bool:
    """Whether the group had a member to take the signal."""
    try:
        os.killpg(group, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        return False
    return True


def _only_zombies(group: int) -> bool:
    """Linux counts unreaped members, and in a container without an init nobody reaps them."""
    if sys.platform != "linux":
        return False
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError):
            stat = Path("/proc", pid, "stat").read_bytes()
            state, _, member_of, *_, threads = stat.rpartition(b")")[2].split()[:18]
            # The state is that of the first thread, which may end before the others.
            if int(member_of) == group and (state not in (b"Z", b"X") or int(threads) > 1):
                return False
    return True


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    try:
        return f"was killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"was killed by signal {-returncode}"
