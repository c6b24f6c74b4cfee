"""An actor's mailbox: `tell` queues a note, and `ask` makes a call.

The asker lends a nursery. Once the actor is free, its handler runs there, in a child task that is
named for the actor. So a cancel reaches the handler before `cancel()` returns, deadlines are
inherited, and the asker cannot move on until the handler has unwound. Relaying a cancel to a
scope that the actor owns would be one tick late, which is long enough for an effect to start.

The handler still belongs to the actor. Its context variables stay in its task, stopping the actor
cancels and joins it, and its crash goes to the actor's supervisor rather than to the asker.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

import trio
from attrs import Factory, define

from nunchi_actors.errors import NunchiError, describe

from .outside import split_failure

logger = logging.getLogger(__name__)
Note = TypeVar("Note")
Note_contra = TypeVar("Note_contra", contravariant=True)
Reply = TypeVar("Reply")

BATCH = 256  # Notes handled in one go, so that a flooded room lets its neighbours run.


class ActorDown(NunchiError):
    """The actor is not running, or it crashed or stopped before it had answered."""


class MailboxFull(NunchiError):
    """The mailbox holds as many notes as its capacity allows."""


class Call(Generic[Reply]):
    """The base of a message that is asked. It names the reply's type, for the type checker."""

    __slots__ = ()


@define
class _Incarnation:
    """One run of an actor, from `serve` to its stop or crash."""

    answer: Callable[[Any], Awaitable[Any]] | None
    answer_inline: Callable[[Any], Any] | None
    calls_overlap: bool
    takes_notes: bool
    calls: set[trio.CancelScope] = Factory(set)
    crash: BaseException | None = None


class Mailbox(Generic[Note]):
    """Holds an actor's notes across its restarts, and takes calls while it runs."""

    __slots__ = (
        "_actor",
        "_capacity",
        "_closed",
        "_handled",
        "_idle",
        "_is_handling",
        "_notes",
        "_turnstile",
        "_waiting",
        "name",
    )

    def __init__(self, name: str, *, capacity: int = 1024) -> None:
        if capacity < 1:
            raise ValueError(f"a mailbox's capacity must be 1 or more, not {capacity!r}")
        self.name = name
        self._capacity = capacity
        self._notes: list[Note] = []
        self._handled = 0
        self._is_handling = False  # The first note, alone.
        self._actor: _Incarnation | None = None
        self._closed = False
        self._turnstile = trio.Semaphore(1)  # First come, first served.
        self._idle = trio.lowlevel.ParkingLot()  # The actor, with nothing to do.
        self._waiting = trio.lowlevel.ParkingLot()  # Others, until the mailbox changes.

    @property
    def address(self) -> "Address[Note]":
        """What to hand to others: it can send messages, and nothing else."""
        return Address(self)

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
    def last_note(self) -> Note | None:
        return self._notes[-1] if self._notes else None

    def tell(self, note: Note, *, overfill: bool = False) -> None:
        """Queue a note without waiting. Raises `MailboxFull`, or `ActorDown` once closed.

        `overfill` ignores the capacity, for notes whose number something else bounds.
        """
        if self._closed:
            raise self._down()
        if len(self._notes) >= self._capacity and not overfill:
            raise MailboxFull(f"the {self.name} actor has {self._capacity} notes waiting")
        self._notes.append(note)
        if self._idle:
            self._idle.unpark_all()

    async def wait_for_space(self, *, across_restarts: bool = False) -> None:
        """Wait until `tell` would take a note. Raises `ActorDown` if no actor is making space.

        With `across_restarts` it waits for the next incarnation, or returns at `close`.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        while self.is_full:
            await self._wait(across_restarts)

    async def catch_up(self, *, across_restarts: bool = False) -> None:
        """Wait until every note told so far has been handled. It ends as `wait_for_space` does."""
        goal = self._handled + len(self._notes)
        while self._handled < goal and not self._closed:
            await self._wait(across_restarts)

    async def ask(self, message: Call[Reply]) -> Reply:
        """Return the actor's answer, given after the notes told before. Raises `ActorDown`.

        An asker that is cancelled meanwhile sees neither a reply nor an error.
        """
        replies: list[Reply] = []
        actor = self._actor
        if actor and actor.takes_notes:
            goal = self._handled + len(self._notes)
            while self._handled < goal and self._actor is actor and self._notes:
                await self._waiting.park()
        if actor is None or self._actor is not actor:
            pass
        elif actor.answer_inline:
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                return actor.answer_inline(message)  # type: ignore[no-any-return]
            except Exception as crash:
                self._crashed(actor, crash)
        elif actor.answer is None:
            raise TypeError(f"the {self.name} actor takes no calls")
        else:
            await self._lend_nursery(actor, message, replies)
        await trio.lowlevel.checkpoint_if_cancelled()
        if not replies:
            raise self._down(actor)
        return replies[0]

    async def _lend_nursery(self, actor: _Incarnation, message: object, replies: list[Any]) -> None:
        if not actor.calls_overlap:
            await self._enter()
        try:
            if self._actor is actor:
                async with trio.open_nursery() as lent:
                    scope = lent.cancel_scope
                    actor.calls.add(scope)
                    lent.start_soon(self._answer, actor, scope, message, replies, name=self.name)
        finally:
            if not actor.calls_overlap:
                self._turnstile.release()

    async def _answer(
        self, actor: _Incarnation, scope: trio.CancelScope, message: object, replies: list[Any]
    ) -> None:
        assert actor.answer
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            replies.append(await actor.answer(message))
        except BaseException as raised:
            passing, crash = split_failure(raised)
            if crash:
                self._crashed(actor, crash)
            if passing and not isinstance(passing, trio.Cancelled):  # `ask` raises that afresh.
                raise passing from None
        finally:
            actor.calls.discard(scope)
            if self._actor is not actor:
                self._idle.unpark_all()

    async def serve(
        self,
        *,
        answer: Callable[[Any], Awaitable[Any]] | None = None,
        handle: Callable[[Note], Awaitable[None]] | None = None,
        answer_inline: Callable[[Any], Any] | None = None,
        handle_batch: Callable[[Sequence[Note]], Awaitable[None]] | None = None,
        calls_overlap: bool = False,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Be the actor, until cancelled or until a handler crashes, which is raised here.

        `answer` takes calls, one at a time unless `calls_overlap`. `handle` takes notes, each at
        most once: a note that it does not finish is logged and dropped.

        The other two are for speed. `answer_inline` is a plain function that runs in the asker's
        task, even while a note's handler waits. `handle_batch` gets all that is queued, and gets it
        again after a restart unless it returned, so it must be safe to repeat.
        """
        if self._actor or self._closed:
            raise RuntimeError(f"the {self.name} mailbox is closed, or has an actor already")
        takes_notes = bool(handle or handle_batch)
        actor = self._actor = _Incarnation(answer, answer_inline, calls_overlap, takes_notes)
        task_status.started()
        try:
            while actor.crash is None:
                if not (takes_notes and self._notes):
                    await self._idle.park()
                    continue
                await self._enter()
                try:
                    if actor.crash or not self._notes:
                        continue  # The call that it waited for has crashed it, or closed it.
                    if handle_batch:
                        await self.give_batch(handle_batch)
                    elif handle:
                        await self._give_one(handle)
                finally:
                    self._turnstile.release()
                if self._notes:
                    await trio.lowlevel.checkpoint()
        finally:
            self._actor = None
            self._waiting.unpark_all()
            for call in actor.calls:
                call.cancel()
            if actor.calls:
                with trio.CancelScope(shield=True):  # As bounded as the calls' own shields.
                    while actor.calls:
                        await self._idle.park()
            if actor.crash:
                raise actor.crash

    async def give_batch(self, handle_batch: Callable[[Sequence[Note]], Awaitable[None]]) -> None:
        """Have the oldest notes handled. They stay queued unless `handle_batch` returns."""
        batch = self._notes[:BATCH]
        await handle_batch(batch)
        self._remove(len(batch))

    async def _give_one(self, handle: Callable[[Note], Awaitable[None]]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        note, self._is_handling = self._notes[0], True
        try:
            await handle(note)
        except BaseException as raised:
            crash = split_failure(raised)[1]
            fate = f"raised {describe(crash)}" if crash else "was cut off as the actor stopped"
            logger.error("%s dropped a note (%s) that %s", self.name, type(note).__name__, fate)
            raise
        finally:
            self._is_handling = False
            self._remove(1)

    def close(self) -> Sequence[Note]:
        """Take no more notes, end every wait, and return the notes that no handler was given."""
        self._closed = True
        self._waiting.unpark_all()
        begun = int(self._is_handling)
        unhandled, self._notes = self._notes[begun:], self._notes[:begun]
        return unhandled

    def _remove(self, count: int) -> None:
        del self._notes[:count]
        self._handled += count
        if self._waiting:
            self._waiting.unpark_all()

    async def _enter(self) -> None:
        if self._turnstile.value:
            self._turnstile.acquire_nowait()
        else:
            await self._turnstile.acquire()

    async def _wait(self, across_restarts: bool) -> None:
        if not (across_restarts or (self._actor and self._actor.takes_notes)):
            raise self._down()
        await self._waiting.park()

    def _crashed(self, actor: _Incarnation, crash: BaseException) -> None:
        actor.crash = actor.crash or crash
        if self._actor is actor:
            self._actor = None
            self._idle.unpark_all()

    def _down(self, actor: _Incarnation | None = None) -> ActorDown:
        if actor and actor.crash:
            return ActorDown(f"the {self.name} actor crashed: {describe(actor.crash)}")
        return ActorDown(f"the {self.name} actor {'stopped' if actor else 'is not running'}")


class Address(Generic[Note_contra]):
    """The sending side of a mailbox. Its methods are the mailbox's."""

    __slots__ = ("ask", "tell", "wait_for_space")

    def __init__(self, mailbox: Mailbox[Any]) -> None:
        self.ask = mailbox.ask
        self.tell = mailbox.tell
        self.wait_for_space = mailbox.wait_for_space
