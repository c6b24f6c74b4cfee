"""Forgetting a person while rooms run, and keeping out what they wrote before."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial

import trio

from nunchi_actors.contract import Event, Message, actor_ids, seconds_of
from nunchi_actors.journal import Clock, Journal, RoomKey, Store
from nunchi_actors.journal.people import (
    FORGOTTEN,
    PersonCounts,
    Trace,
    UnknownPerson,
    digest,
    with_forgotten,
)
from nunchi_actors.supervisors.room import Key, RoomTree
from nunchi_actors.supervisors.rooms import Rooms

from .retention import Retention

_WAIT_SECONDS = 3600  # Each step reads or rewrites the whole journal.


class Erasure:
    """Forgets people, one at a time, and remembers when."""

    def __init__(self, journal: Journal, clock: Clock, rooms: Rooms, retention: Retention) -> None:
        self._journal = journal
        self._clock = clock
        self._rooms = rooms
        self._retention = retention
        self._forgotten: dict[str, float] = {}
        self._forgetting = trio.Lock()

    async def restore(self) -> None:
        self._forgotten = await self._journal.load_setting(FORGOTTEN, {})

    def keeps_out(self, event: Event) -> bool:
        """Say whether an event is a forgotten person's, from before they were forgotten."""
        if not self._forgotten:
            return False
        owners = (event.author_id,) if isinstance(event, Message) else actor_ids(event)
        written_at = seconds_of(event.timestamp)
        return written_at is not None and any(
            written_at <= self._forgotten.get(digest(id), -1) for id in owners
        )

    async def forget(self, id: str, flush: Callable[[], Awaitable[None]]) -> PersonCounts:
        """Stop the rooms that hold anything of a person, erase it, and rewrite the journal."""

        def trace(store: Store) -> Trace | UnknownPerson:
            try:
                return store.trace(id)
            except UnknownPerson as error:  # The journal would make a `JournalError` of it.
                return error

        change = partial(self._journal.change, seconds=_WAIT_SECONDS)
        async with self._forgetting:
            await flush()
            found = await change(trace)
            if isinstance(found, UnknownPerson):
                raise found
            if found.is_stored:
                at = self._clock.now()
                self._forgotten = with_forgotten(self._forgotten, found.person, at)
                await flush()  # Whatever of theirs comes after this is new.
                with self._rooms.held() as running:
                    found = await self._erase(found, at, running)
            await change(lambda store: store.compact())
        return found.counts()

    async def _erase(self, found: Trace, at: float, running: list[RoomTree]) -> Trace:
        """Erase once no room that may hold their words runs. They may be speaking in new ones."""

        def erase_unless_held(store: Store) -> Trace:
            found = store.trace(person)
            if not _holding(found, sharing):
                store.erase(found, at)
            return found

        person = found.person
        sharing = {tree.key: _shared_rooms(tree) for tree in running}
        while True:
            holding = _holding(found, sharing)
            stopping = [tree for tree in running if tree.key in holding]
            for tree in stopping:
                sharing.pop(tree.key, None)
                if self._rooms.get(tree.key) is tree:
                    self._rooms.stop(tree.key)
            for tree in stopping:
                await tree.stopped.wait()
            # A cancel would not stop the write, and a room could wake to what it is erasing.
            with trio.CancelScope(shield=True):
                found = await self._journal.change(erase_unless_held, seconds=_WAIT_SECONDS)
                if not _holding(found, sharing):
                    for key in found.rooms():
                        self._journal.note_change(RoomKey(*key), is_retraction=True)
                    self._retention.discard(found.sessions())
                    return found


def _shared_rooms(tree: RoomTree) -> Collection[str]:
    memory = tree.seat.seating.agent.memory
    return memory.shared_rooms if memory else ()


def _holding(found: Trace, sharing: Mapping[Key, Collection[str]]) -> set[Key]:
    """Return those of the rooms that hold something of a person, or could have recalled it."""
    rooms = found.rooms()
    ids = {key[:2] for key in rooms}
    return {
        key
        for key, shared in sharing.items()
        if key in rooms or any((key[0], room) in ids for room in shared)
    }
