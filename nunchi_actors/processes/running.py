"""Running a program to its end, or keeping one for the length of a block."""

import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import field, frozen

from nunchi_actors.errors import BackendError
from nunchi_actors.kernel import plain_exceptions
from nunchi_actors.rules.reasoning import strip_reasoning

from .environment import secret_values
from .groups import describe_exit, open_group
from .launching import DIRECT, Launcher, Program
from .pipes import Diagnostics, leftovers

_MAX_OUTPUT_BYTES = 4 * 1024 * 1024
# After the program has exited, a helper such as `tee` may still be passing its output on.
_LINGER_SECONDS = 0.25
_QUOTED_CHARACTERS = 300


@frozen
class Completed:
    returncode: int  # Negative for a signal.
    stdout: bytes = field(repr=False)
    stderr_tail: str  # The last lines, safe to show.

    def failure(self, label: str) -> BackendError:
        """The error that tells how the program ended."""
        said = strip_reasoning(self.stderr_tail).replace("\n", " | ")
        if len(said) > _QUOTED_CHARACTERS:
            said = "…" + said[-_QUOTED_CHARACTERS:]
        ending = f"{label} {describe_exit(self.returncode)}"
        return BackendError("program-failed", f"{ending}: {said}" if said else ending)


class Running:
    """A started program. Once its block has been left, `completed` tells how it ended."""

    def __init__(
        self, process: trio.Process, label: str, diagnostics: Diagnostics, max_output_bytes: int
    ) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._stdin, self._stdout = process.stdin, process.stdout
        self._label = label
        self._diagnostics = diagnostics
        self._max_output_bytes = max_output_bytes
        self._unread = bytearray()

    async def send(self, data: bytes, *, last: bool = False) -> None:
        """Write to standard input, and close it if `last`. The program need not read it."""
        with suppress(trio.BrokenResourceError):
            await self._stdin.send_all(data)
        if last:
            await self._stdin.aclose()

    async def receive_line(self) -> bytes:
        """The next line of standard output with its newline, or b"" at the end."""
        await trio.lowlevel.checkpoint()
        while b"\n" not in self._unread and await self._receive():
            pass
        line = bytes(self._unread[: self._unread.find(b"\n") + 1 or None])
        del self._unread[: len(line)]
        return line

    async def communicate(self, data: bytes) -> None:
        """Send all the input, and gather output until the program exits."""
        with plain_exceptions():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(lambda: self.send(data, last=True))
                nursery.start_soon(self._stop_after_exit, nursery.cancel_scope)
                while await self._receive():
                    pass
                await self._process.wait()
                nursery.cancel_scope.cancel()
        self._keep(leftovers(self._stdout))

    async def wait(self) -> int:
        return await self._process.wait()

    def completed(self) -> Completed:
        assert self._process.returncode is not None, "the program is still running"
        return Completed(self._process.returncode, bytes(self._unread), self._diagnostics.tail)

    async def _stop_after_exit(self, scope: trio.CancelScope) -> None:
        await self._process.wait()
        scope.deadline = trio.current_time() + _LINGER_SECONDS

    async def _receive(self) -> bool:
        chunk = await self._stdout.receive_some()
        self._keep(chunk)
        return bool(chunk)

    def _keep(self, chunk: bytes | bytearray) -> None:
        self._unread += chunk
        if len(self._unread) > self._max_output_bytes:
            detail = f"{self._label} printed more than {self._max_output_bytes:,} bytes"
            raise BackendError("output-too-large", detail)


@asynccontextmanager
async def open_program(
    argv: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    label: str,
    launcher: Launcher = DIRECT,
    max_output_bytes: int = _MAX_OUTPUT_BYTES,
    stderr_level: int | None = logging.WARNING,
) -> AsyncIterator[Running]:
    """Start a program. However the block is left, its whole process group is dead by then.

    Standard error is logged under `label` at `stderr_level`; with None the program shares ours.
    """
    diagnostics = Diagnostics(label, stderr_level or logging.NOTSET, secret_values(env))
    async with launcher.prepare(Program(tuple(argv), env, cwd)) as program:
        with ExitStack() as pipes, plain_exceptions():
            async with (
                open_group(program, label, pipes, inherit_stderr=stderr_level is None) as process,
                trio.open_nursery() as nursery,
            ):
                if process.stderr:
                    pipes.callback(diagnostics.finish, process.stderr)
                    nursery.start_soon(diagnostics.drain, process.stderr)
                yield Running(process, label, diagnostics, max_output_bytes)
                nursery.cancel_scope.cancel()


async def run_program(
    argv: Sequence[str],
    *,
    stdin: bytes = b"",
    env: Mapping[str, str],
    cwd: Path | None = None,
    label: str,
    check: bool = True,
    launcher: Launcher = DIRECT,
    max_output_bytes: int = _MAX_OUTPUT_BYTES,
    stderr_level: int | None = logging.WARNING,
) -> Completed:
    """Run a program to its end, as `open_program` would.

    Raises `BackendError` if it cannot start, prints too much or, with `check`, does not exit 0.
    """
    async with open_program(
        argv,
        env=env,
        cwd=cwd,
        label=label,
        launcher=launcher,
        max_output_bytes=max_output_bytes,
        stderr_level=stderr_level,
    ) as running:
        await running.communicate(stdin)
    completed = running.completed()
    if check and completed.returncode:
        raise completed.failure(label)
    return completed
