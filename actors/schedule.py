"""What waits for the host: one anchor, which the newest event replaces, and a few revisits."""

from typing import Self

import trio

from nunchi_actors.actors.messages import Anchor, HostNote, Retraction, Revisit
from nunchi_actors.kernel import Ticket, Work, commit_point


class Schedule:
    """Holds the tickets of what has not begun, and releases them if the host stops first."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._retraction: Retraction | None = None
        self._revisits: list[Anchor] = []  # One for each approval, and one `wait`.
        self._pending: Anchor | None = None
        self._timer: Ticket | None = None
        self._changed = trio.lowlevel.ParkingLot()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while due := self._take():
            due.ticket.release()

    def add(self, note: HostNote) -> None:
        if not note.ticket.is_held:
            return  # A crash left its note queued after it had been dealt with.
        replaced: HostNote | None = None
        if isinstance(note, Retraction):
            replaced, self._retraction = self._retraction, note
        elif note.revisit:
            self._revisits.append(note)
        else:
            replaced, self._pending = self._pending, note
        if replaced:
            replaced.ticket.release()
        self._changed.unpark_all()

    def add_later(self, nursery: trio.Nursery, revisit: Revisit, seconds: float) -> None:
        """Replaces an earlier one. `wait_idle` does not wait for it, and a cancel drops it."""
        if self._timer:
            self._timer.scope.cancel()
        if seconds:
            self._timer = self._work.issue(background=True)
            nursery.start_soon(self._add_after, self._timer, revisit, seconds, name="wait")

    async def next(self) -> HostNote:
        while True:
            if (due := self._take()) is None:
                await self._changed.park()
            elif due.ticket.is_held:  # A cancel cannot reach one that was released.
                return due

    async def _add_after(self, timer: Ticket, revisit: Revisit, seconds: float) -> None:
        with timer, timer.scope:
            await trio.sleep(seconds)
            await commit_point()
            self.add(Anchor(self._work.issue(), revisit=revisit))

    def _take(self) -> HostNote | None:
        due: HostNote | None
        if self._retraction:
            due, self._retraction = self._retraction, None
        elif self._revisits:
            due = self._revisits.pop(0)
        else:
            due, self._pending = self._pending, None
        return due
