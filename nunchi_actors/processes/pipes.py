"""Reading a program's output without ever waiting for a pipe that somebody else holds open."""

import logging
import os
from collections import deque
from collections.abc import Sequence

import trio

from nunchi_actors.rules.text import shorten, visible

from .environment import without_secrets

logger = logging.getLogger(__name__)

_PIPE_BYTES = 1024 * 1024  # The most that a pipe holds without privileges.
_LOGGED_LINES = 200
_LINE_CHARACTERS = 1000
_LINE_BYTES = 16 * _LINE_CHARACTERS
_TAIL_LINES = 20


def leftovers(pipe: trio.abc.ReceiveStream) -> bytes:
    """What the pipe holds right now."""
    assert isinstance(pipe, trio.lowlevel.FdStream)
    try:
        return os.read(pipe.fileno(), _PIPE_BYTES)
    except BlockingIOError:
        return b""


class Diagnostics:
    """A program's standard error: logs its first lines and keeps its last."""

    def __init__(self, label: str, level: int, secrets: Sequence[str]) -> None:
        self._label = label
        self._level = level
        self._secrets = secrets
        self._unfinished = b""
        self._count = 0
        self._tail: deque[bytes] = deque(maxlen=_TAIL_LINES)

    @property
    def tail(self) -> str:
        return "\n".join(self._readable(line) for line in self._tail)

    async def drain(self, pipe: trio.abc.ReceiveStream) -> None:
        async for chunk in pipe:
            self._feed(chunk)

    def _feed(self, chunk: bytes | bytearray) -> None:
        *lines, unfinished = (self._unfinished + chunk).split(b"\n")
        self._unfinished = unfinished[:_LINE_BYTES]
        lines = [line[:_LINE_BYTES] for line in lines if line.strip()]
        for line in lines[: max(0, _LOGGED_LINES - self._count)]:
            logger.log(self._level, "%s: %s", self._label, self._readable(line))
        self._count += len(lines)
        self._tail.extend(lines)

    def finish(self, pipe: trio.abc.ReceiveStream) -> None:
        self._feed(leftovers(pipe) + b"\n")
        if (omitted := self._count - _LOGGED_LINES) > 0:
            message = "%s: %d more lines of standard error, the last being: %s"
            logger.log(self._level, message, self._label, omitted, self._readable(self._tail[-1]))

    def _readable(self, line: bytes) -> str:
        text = without_secrets(line.decode(errors="replace").rstrip(), self._secrets)
        return shorten(visible(text, keep="\t"), _LINE_CHARACTERS)
