"""A log handler whose thread does the writing.

A reader who stops reading can then neither stall the rooms nor keep a signal from being heard.
"""

import logging
import os
import select
import threading
from collections import deque

MAX_WAITING_BYTES = 8 * 1024 * 1024
FAREWELL_SECONDS = 3.0  # At exit, how long to wait on a reader that takes nothing.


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
                    record = logging.LogRecord(__name__, logging.WARNING, "", 0, lost, (), None)
                    self._enqueue(self.format(record))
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
