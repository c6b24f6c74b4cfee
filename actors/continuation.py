"""A turn's hold on the agent's stored session: forks are provisional until the commit point."""

import logging
from collections.abc import Collection
from typing import Self

from attrs import evolve

from nunchi_actors.errors import JournalError, describe
from nunchi_actors.journal import Pin, RoomLog
from nunchi_actors.ports import Session, SessionStore

logger = logging.getLogger(__name__)

MAX_SHOWN_EVENTS = 4096  # Each is checked for deletion before every turn.


class Continuation:
    """On exit, every session that it knows of is discarded, but for the one that is pinned."""

    def __init__(self, store: SessionStore | None, log: RoomLog) -> None:
        self._store = store
        self._log = log
        self._began_at = log.clock.now()
        self._pinned: Pin | None = None
        self._known: dict[str, None] = {}
        self._fork: Session | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for session_id in self._known:
            if self._store and not (self._pinned and self._pinned.session.id == session_id):
                try:
                    self._store.discard(session_id)
                except Exception as error:
                    logger.warning("session %s was not removed: %s", session_id, describe(error))

    @property
    def has_fork(self) -> bool:
        return self._fork is not None

    async def session(self) -> Session | None:
        """What the next look continues: this turn's fork, or else the room's session."""
        if self._fork or self._store is None:
            return self._fork
        self._pinned, changed = await self._log.pinned()
        if self._pinned is None:
            return None
        session = self._pinned.session
        self._known[session.id] = None
        if any(changed.values()) or len(session.shown_event_ids) > MAX_SHOWN_EVENTS:
            why = "was shown a message since deleted" if any(changed.values()) else "is full"
            logger.info("%s in %s: the session %s, and ends", self._log.agent, self._log.room, why)
            self._pinned = None
            self._log.pin(None)
            return None
        return evolve(session, shown_event_ids=session.shown_event_ids.difference(changed))

    def fork(
        self, session_id: str, fingerprint: str, shown: Collection[str], *, resumed: bool
    ) -> None:
        parent = self._fork or (self._pinned and self._pinned.session)
        inherited = parent.shown_event_ids if resumed and parent else frozenset()
        self._known[session_id] = None
        self._fork = Session(session_id, fingerprint, inherited.union(shown))

    def was_shown(self, event_ids: Collection[str]) -> None:
        if self._fork:
            shown = self._fork.shown_event_ids.union(event_ids)
            self._fork = evolve(self._fork, shown_event_ids=shown)

    async def settle(self) -> None:
        """Make the fork the room's session. Only the executor calls it, past the commit point."""
        if self._fork is None:
            return
        pin = Pin(self._fork, self._began_at)
        self._log.pin(pin)
        try:
            await self._log.journal.flush()
        except JournalError:
            self._log.pin(self._pinned)  # The write may yet land, and must not count if it does.
        else:
            self._pinned = pin
