"""Group commit: writes are queued without waiting, and one thread makes them durable in order.

A batch that fails stays at the front of the queue and is tried again, so a full disk makes no
hole in a receipt stream. Those who wait for it are told at once, and perform nothing.
"""

import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import trio
from attrs import Factory, define

from nunchi_actors.errors import JournalError

from .statements import Row, Write
from .store import Store, cause_of

logger = logging.getLogger(__name__)
T = TypeVar("T")

LINGER_SECONDS = 0.02  # How long a write that nobody waits for may wait for company.
RETRY_SECONDS = 1.0
WAIT_SECONDS = 30.0
BACKLOG_ROWS = 8192
BACKLOG_CHARACTERS = 32 * 1024 * 1024


@define
class _Request:
    query: Callable[[sqlite3.Connection], Any] | None
    commit: bool
    done: trio.Event = Factory(trio.Event)
    result: Any = None
    failure: str | None = None


class Journal:
    """With `threaded=False` it runs in a trio task, for virtual time and seeded schedules."""

    def __init__(self, store: Store, *, threaded: bool = True) -> None:
        self.failure: str | None = None  # Why the last attempt to write failed.
        self.rows_written = 0
        self._store = store
        self._threaded = threaded
        self._clock = time.monotonic if threaded else trio.current_time
        self._lock = threading.Lock()  # Guards the next five.
        self._backlog: list[tuple[Write, Row]] = []  # Not yet durable.
        self._characters = 0
        self._requests: list[_Request] = []
        self._due = math.inf
        self._is_open = True
        self._applied = 0  # How much of the backlog is in the open transaction.
        self._changed = threading.Condition(self._lock)
        self._nap = trio.CancelScope()

    @property
    def is_backed_up(self) -> bool:
        """Whoever could write without bound checks this first."""
        return len(self._backlog) >= BACKLOG_ROWS or self._characters >= BACKLOG_CHARACTERS

    @property
    def is_far_behind(self) -> bool:
        return len(self._backlog) >= 8 * BACKLOG_ROWS or self._characters >= 8 * BACKLOG_CHARACTERS

    @property
    def is_stuck(self) -> bool:
        """Whoever cannot wait drops rather than writes."""
        return self.is_far_behind or (self.is_backed_up and self.failure is not None)

    def write(self, *writes: tuple[Write, Row], characters: int = 0) -> None:
        """Queue rows that become durable together, and after all that were queued before."""
        with self._lock:
            self._backlog += writes
            self.rows_written += len(writes)
            self._characters += characters
            if self._due == math.inf:
                self._due = self._clock() + LINGER_SECONDS
                self._wake()

    async def flush(self) -> None:
        """Wait until all that is queued is durable. Raises `JournalError`."""
        if self._backlog:
            await self._request(_Request(None, commit=True))
        else:
            await trio.lowlevel.checkpoint()

    async def read(self, query: Callable[[sqlite3.Connection], T], *, commit: bool = False) -> T:
        """Run a query that sees all queued writes. Use `commit` if it writes too."""
        result: T = await self._request(_Request(query, commit))
        return result

    async def _request(self, request: _Request) -> Any:
        with self._lock:
            if not self._is_open:
                raise JournalError(self.failure or "the journal is closed")
            self._requests.append(request)
            self._wake()
        with trio.move_on_after(WAIT_SECONDS):  # It ends our wait, and never the write.
            await request.done.wait()
        if not request.done.is_set():
            raise JournalError(f"the journal {self._store.name} hung for {WAIT_SECONDS:.0f} s")
        if request.failure:
            raise JournalError(request.failure)
        return request.result

    def _wake(self) -> None:
        self._changed.notify()
        self._nap.cancel()

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Write until cancelled, and then once more."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write_until_closed, name="journal writer")
            task_status.started()
            try:
                await trio.sleep_forever()
            finally:
                with self._lock:
                    self._is_open = False
                    self._wake()

    async def _write_until_closed(self) -> None:
        with trio.CancelScope(shield=True):
            if self._threaded:
                token, alone = trio.lowlevel.current_trio_token(), trio.CapacityLimiter(1)
                await trio.to_thread.run_sync(self._write_in_thread, token, limiter=alone)
                return
            while self._is_open:
                with trio.CancelScope(deadline=self._due) as self._nap:
                    await trio.sleep(0 if self._has_work() else math.inf)
                if self._has_work():
                    _announce(self._step())
            _announce(self._step())

    def _write_in_thread(self, token: trio.lowlevel.TrioToken) -> None:
        while True:
            with self._lock:
                while not self._has_work():
                    self._changed.wait(min(self._due - self._clock(), threading.TIMEOUT_MAX))
                is_last = not self._is_open
            if answered := self._step():
                token.run_sync_soon(_announce, answered)
            if is_last:
                return

    def _has_work(self) -> bool:
        return bool(self._requests) or self._clock() >= self._due or not self._is_open

    def _step(self) -> list[_Request]:
        with self._lock:
            requests, self._requests = self._requests, []
            writes, characters = self._backlog[self._applied :], self._characters
            commit = not self._is_open or self._clock() >= self._due
            commit = commit or any(request.commit for request in requests)
            if commit:  # While writes keep coming the timer stays set, and none has to wake us.
                self._due = self._clock() + LINGER_SECONDS if self._backlog else math.inf
        reads = [request for request in requests if not request.commit]
        try:
            self._store.apply(writes)
            self._applied += len(writes)
            while reads:  # Before the commit, whose failure would take the rows out of sight.
                fault = self._answer(reads.pop())
                if fault and self._applied and not self._store.database.in_transaction:
                    raise fault  # After an I/O error, even in a read, SQLite rolls back.
            for request in requests:
                if request.query and request.commit:
                    request.result = request.query(self._store.database)
            if commit:
                self._store.commit()
                self._committed(characters)
        except sqlite3.Error as error:
            self._failed(error)
        for request in reads:
            self._answer(request)
        for request in requests:
            if request.commit:
                request.failure = self.failure
        return requests

    def _answer(self, request: _Request) -> sqlite3.Error | None:
        try:
            request.result = request.query and request.query(self._store.database)
        except sqlite3.Error as error:
            request.failure = f"cannot read the journal {self._store.name}: {cause_of(error)}"
            return error
        return None

    def _committed(self, characters: int) -> None:
        with self._lock:
            del self._backlog[: self._applied]
            self._characters -= characters
        self._applied = 0
        if self.failure:
            logger.warning("the journal can be written again; nothing that it accepted was lost")
            self.failure = None

    def _failed(self, error: sqlite3.Error) -> None:
        self._store.roll_back()
        self._applied = 0
        with self._lock:
            self._due = self._clock() + RETRY_SECONDS
        failure = f"cannot write the journal {self._store.name}: {cause_of(error)}"
        if not self.failure:
            logger.error("%s. No agent will act until it can be written", failure)
        self.failure = failure


def _announce(requests: list[_Request]) -> None:
    for request in requests:
        request.done.set()
