"""Forgetting what is older than the retention: the journal's rows, and agents' sessions."""

import logging
from functools import partial

import trio

from nunchi_actors.errors import JournalError, describe
from nunchi_actors.journal import Clock, Journal
from nunchi_actors.journal.upkeep import expire_pins, pinned_sessions, prune
from nunchi_actors.ports import SessionStore

logger = logging.getLogger(__name__)

_PRUNED_AT_ONCE = 1000


class Retention:
    def __init__(self, journal: Journal, clock: Clock, seconds: float) -> None:
        self._journal = journal
        self._clock = clock
        self._seconds = seconds
        self._stores: dict[str, SessionStore] = {}

    async def adopt(self, agent_id: str, store: SessionStore) -> None:
        """Clear what a killed process left of an agent's sessions, and expire them from now on."""
        if agent_id not in self._stores:
            store.keep_only(await self._journal.read(partial(pinned_sessions, agent=agent_id)))
        self._stores[agent_id] = store

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        while True:
            try:
                await self._forget(self._clock.now())
            except JournalError as error:
                logger.debug("old rows were not pruned: %s", error)
            await trio.sleep(min(3600, self._seconds / 10))

    async def _forget(self, now: float) -> None:
        cutoff = now - self._seconds
        expired = await self._journal.read(partial(expire_pins, cutoff=cutoff), commit=True)
        for agent_id, session_id in expired:
            if session_id and agent_id in self._stores:
                try:
                    self._stores[agent_id].discard(session_id)
                except Exception as error:
                    logger.warning("session %s was not removed: %s", session_id, describe(error))
        at_most, before = _PRUNED_AT_ONCE, self._journal.rows_written
        some = partial(prune, cutoff=cutoff, now=now)
        while await self._journal.read(partial(some, at_most=at_most), commit=True):
            # Small rounds keep commits quick, but must outpace what arrives between them.
            at_most = max(_PRUNED_AT_ONCE, 2 * (self._journal.rows_written - before))
            before = self._journal.rows_written
