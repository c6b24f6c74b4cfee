"""The log of a running process, on standard error.

A record is always one line, whatever room text it quotes. A thread does the writing, so that a
reader who stops reading can neither stall the rooms nor keep a signal from being heard.
"""

import logging
import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from nunchi_actors.errors import describe
from nunchi_actors.rules.text import shorten, visible

MAX_LINE_LENGTH = 4000
MAX_WAITING_BYTES = 8 * 1024 * 1024
FAREWELL_SECONDS = 3.0  # At exit, how long to wait on a reader that takes nothing.
MIN_SECRET_LENGTH = 8  # Shorter values are placeholders, and would blank out ordinary words.


class LineFormatter(logging.Formatter):
    def __init__(self, secrets: Iterable[str] = (), *, tracebacks: bool = False) -> None:
        super().__init__()
        self._secrets = [secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH]
        self._tracebacks = tracebacks

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        lines = [f"{self.formatTime(record, '%H:%M:%S')} {level}{record.getMessage()}"]
        if record.exc_info and (error := record.exc_info[1]):
            if self._tracebacks:
                trace = self.formatException(record.exc_info).split("\n")
                lines += [f"    | {line}" for line in trace]
            elif (cause := describe(error)) not in lines[0]:
                lines[0] += f": {cause}"
        return "\n".join(self.inert(line) for line in lines)

    def inert(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return visible(shorten(text, MAX_LINE_LENGTH))


class BackgroundHandler(logging.Handler):
    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._waiting: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._dropped = 0
        threading.Thread(target=self._write_for_ever, name="diagnostics", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        with self._changed:
            if self._waiting_bytes > MAX_WAITING_BYTES:
                self._dropped += 1
            else:
                self._enqueue(line)

    def finish(self) -> None:
        """Wait until all is written, for as long as the reader keeps reading."""
        with self._changed:
            while self._waiting_bytes and self._changed.wait(FAREWELL_SECONDS):
                pass

    def _enqueue(self, line: str) -> None:
        self._waiting.append(f"{line}\n".encode())
        self._waiting_bytes += len(self._waiting[-1])
        self._changed.notify_all()

    def _write_for_ever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                batch = bytearray()
                while self._waiting and len(batch) < 32 * 1024:
                    batch += self._waiting.popleft()
            self._write(memoryview(batch))
            with self._changed:
                self._waiting_bytes -= len(batch)
                if self._dropped and not self._waiting:
                    lost = f"{self._dropped} log lines were dropped while nothing read them"
                    self._enqueue(f"{time.strftime('%H:%M:%S')} warning: {lost}")
                    self._dropped = 0
                self._changed.notify_all()

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return  # There is nowhere left to say so.


@contextmanager
def logging_to_stderr(formatter: logging.Formatter, *, verbose: bool = False) -> Iterator[None]:
    handler = BackgroundHandler()
    handler.setFormatter(formatter)
    logging.getLogger().addHandler(handler)
    # Other libraries stay at warnings: their debug lines hold request bodies and headers.
    logging.getLogger("nunchi_actors").setLevel(logging.DEBUG if verbose else logging.INFO)
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.finish()
