"""Reading and writing descriptors that belong to the user's shell as much as to us.

Their blocking mode is shared with other processes, so it is never changed. Instead we wait for
readiness, and then ask for no more than readiness promises.
"""

import os
import select
import stat
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from nunchi_actors.errors import TransportError
from nunchi_actors.ports import Delivery

READ_BYTES = 64 * 1024
# How long a committed post waits on a reader that takes nothing. Shutdown waits as long.
STALL_SECONDS = 10.0


async def _wait(descriptor: int, wait_for: Callable[[int], Awaitable[None]]) -> None:
    # Files and devices such as /dev/null cannot be polled, and are always ready. Any real
    # fault shows again in the read or write that follows.
    with suppress(OSError):
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            return await wait_for(descriptor)
    return await trio.lowlevel.checkpoint()


async def read_some(descriptor: int) -> bytes:
    """The next bytes, or none at the end of input."""
    while True:
        await _wait(descriptor, trio.lowlevel.wait_readable)
        try:
            return os.read(descriptor, READ_BYTES)
        except BlockingIOError:
            continue
        except OSError as error:
            raise TransportError(f"standard input cannot be read: {error.strerror}") from None


class LineWriter:
    """Writes whole lines, one at a time, and says truthfully how far each one got."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # A pipe that is ready takes PIPE_BUF bytes without blocking. A terminal promises less.
        self._piece_bytes = 128 if os.isatty(descriptor) else select.PIPE_BUF
        self._turn = trio.StrictFIFOLock()
        self._is_mid_line = False
        self._broken = trio.Event()
        self._fault = ""

    async def ready(self) -> None:
        async with self._turn:
            await _wait(self._descriptor, trio.lowlevel.wait_writable)

    async def write(self, line: str, deadline: float) -> Delivery:
        whole = f"{line}\n".encode(errors="replace")
        rest = memoryview(whole)
        cause = "nothing is reading standard output"
        with trio.move_on_at(_next_stall(deadline)) as patience:
            async with self._turn:
                try:
                    while self._is_mid_line:  # An earlier line was cut short: end it.
                        self._is_mid_line = not await self._write_some(memoryview(b"\n"))
                    while rest:
                        rest = rest[await self._write_some(rest) :]
                        self._is_mid_line = 0 < len(rest) < len(whole)
                        patience.deadline = _next_stall(deadline)
                except OSError as error:
                    cause = self._fault = f"standard output cannot be written: {error.strerror}"
                    self._broken.set()
        if not rest:
            return Delivery(status="sent")
        if len(rest) == len(whole):
            return Delivery(status="failed", detail=cause)
        written = f"{len(whole) - len(rest)} of {len(whole)} bytes were written"
        return Delivery(status="unknown", detail=f"{cause}; {written}")

    async def wait_broken(self) -> None:
        await self._broken.wait()

    def raise_if_broken(self) -> None:
        if self._broken.is_set():
            raise TransportError(self._fault)

    async def _write_some(self, data: memoryview) -> int:
        await _wait(self._descriptor, trio.lowlevel.wait_writable)
        try:
            return os.write(self._descriptor, data[: self._piece_bytes])
        except BlockingIOError:
            return 0


def _next_stall(deadline: float) -> float:
    return min(deadline, trio.current_time() + STALL_SECONDS)
