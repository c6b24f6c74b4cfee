"""An actor's mailbox: `tell` queues a note, `ask` makes a call.

The asker lends its own task. Once the actor is free, its handler runs right there, inside the
asker's cancel scopes. So a cancel reaches the handler before `cancel()` returns, deadlines are
inherited, and the asker cannot move on until the handler has unwound. Relaying a cancel to
another task would be one tick late, which is long enough for an effect to start.

The handler still belongs to the actor: one message is handled at a time, stopping the actor
cancels and joins the call, and a crash goes to the actor's supervisor rather than to the asker.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

import trio
from attrs import define

from nunchi_actors.errors import NunchiError, describe, sole

Note = TypeVar("Note")
Reply = TypeVar("Reply")

BATCH = 256  # Notes handled in one go, so that a flooded room lets its neighbours run.


class ActorDown(NunchiError):
    """The actor crashed or stopped before it had answered."""


class Call(Generic[Reply]):
    """The base of a message that is asked. It names the reply's type, for the type checker."""

    __slots__ = ()


@define
class _Incarnation:
    answer: Callable[[Any], Awaitable[Any]] | None
    call: trio.CancelScope | None = None
    crash: BaseException | None = None


class Mailbox(Generic[Note]):
    """Outlives its actor's restarts. A note stays queued until it has been handled."""

    __slots__ = (
        "_actor",
        "_capacity",
        "_closed",
        "_handled",
        "_idle",
        "_notes",
        "_turnstile",
        "_waiting",
        "name",
    )

    def __init__(self, name: str, *, capacity: int = 0) -> None:
        self.name = name
        self._capacity = capacity
        self._notes: list[Note] = []
        self._handled = 0
        self._actor: _Incarnation | None = None
        self._closed = False
        self._turnstile = trio.Semaphore(1)  # First come, first served.
        self._idle = trio.lowlevel.ParkingLot()  # The actor, with nothing to do.
        self._waiting = trio.lowlevel.ParkingLot()  # Callers, until the mailbox changes.

    @property
    def is_full(self) -> bool:
        return len(self._notes) >= self._capacity

    @property
    def queued(self) -> int:
        return len(self._notes)

    @property
    def handled(self) -> int:
        return self._handled

    @property
    def told(self) -> int:
        return self._handled + len(self._notes)

    @property
    def last_note(self) -> Note | None:
        return self._notes[-1] if self._notes else None

    def tell(self, note: Note) -> None:
        """Queue a note. Whoever could send them without bound checks `is_full` first."""
        self._raise_if_closed()
        self._notes.append(note)
        if self._idle:
            self._idle.unpark_all()

    async def wait_for_space(self) -> None:
        while self.is_full and not self._closed:
            await self._waiting.park()

    async def catch_up(self) -> None:
        """Wait until every note told so far has been handled, or never will be."""
        goal = self.told
        while self._handled < goal and not self._closed:
            await self._waiting.park()

    async def ask(self, message: Call[Reply]) -> Reply:
        """Have the actor answer, after the notes told before. Raises `ActorDown`.

        It always checks for cancellation, and yields only if it has to wait.
        """
        await self.catch_up()
        while True:
            while self._actor is None:
                self._raise_if_closed()
                await self._waiting.park()
            await self._enter()
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
                if self._actor is not None:
                    reply: Reply = await self._lend_task(self._actor, message)
                    return reply
            finally:
                self._turnstile.release()

    async def _enter(self) -> None:
        if self._turnstile.value:
            self._turnstile.acquire_nowait()
        else:
            await self._turnstile.acquire()

    async def _lend_task(self, actor: _Incarnation, message: object) -> Any:
        assert actor.answer is not None, f"{self.name} takes no calls"
        replies = []
        with trio.CancelScope() as actor.call:
            try:
                replies.append(await actor.answer(message))
            except* Exception as crashes:  # They can arrive grouped with `Cancelled`.
                actor.crash = sole(crashes)
                self._actor = None
                self._idle.unpark_all()
        await trio.lowlevel.checkpoint_if_cancelled()  # A cancelled asker sees no reply or error.
        if not replies:
            fate = f"crashed: {describe(actor.crash)}" if actor.crash else "stopped"
            raise ActorDown(f"the {self.name} actor {fate}")
        return replies[0]

    async def serve(
        self,
        *,
        answer: Callable[[Any], Awaitable[Any]] | None = None,
        handle: Callable[[Sequence[Note]], Awaitable[None]] | None = None,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Be the actor, until cancelled or until a handler crashes."""
        actor = self._actor = _Incarnation(answer)
        self._waiting.unpark_all()
        task_status.started()
        try:
            while actor.crash is None:
                if handle and self._notes:
                    await self.handle_batch(handle)
                    if self._notes:
                        await trio.lowlevel.checkpoint()
                else:
                    await self._idle.park()
        finally:
            self._actor = None
            if actor.call:
                actor.call.cancel()
            if not self._turnstile.value:
                with trio.CancelScope(shield=True):  # As bounded as the call's own shields.
                    async with self._turnstile:
                        pass
            if actor.crash:
                raise actor.crash

    async def handle_batch(self, handle: Callable[[Sequence[Note]], Awaitable[None]]) -> None:
        """Handle the oldest notes. If `handle` does not return, they stay queued."""
        await self._enter()
        try:
            batch = self._notes[:BATCH]
            await handle(batch)
            del self._notes[: len(batch)]
            self._handled += len(batch)
            if self._waiting:
                self._waiting.unpark_all()
        finally:
            self._turnstile.release()

    def close(self) -> Sequence[Note]:
        """The final stop: fail every waiter, and hand back the notes that nobody handled."""
        self._closed = True
        self._waiting.unpark_all()
        unhandled, self._notes = self._notes, []
        return unhandled

    def _raise_if_closed(self) -> None:
        if self._closed:
            raise ActorDown(f"the {self.name} actor has stopped")
