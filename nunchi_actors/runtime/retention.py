"""Forgetting what is older than the retention: the journal's rows, and agents' sessions."""

import logging
import math
from operator import methodcaller

import trio

from nunchi_actors.contract import timestamp_of
from nunchi_actors.errors import JournalError, describe
from nunchi_actors.journal import Clock, Journal, Store
from nunchi_actors.ports import SessionStore

logger = logging.getLogger(__name__)

_PRUNED_AT_ONCE = 1000
_NEARLY_ALL = 0.9  # Of the stored events.
_WARNING_SECONDS = 3600


class Retention:
    """Prunes the journal and expires sessions, at the start and then at least once an hour."""

    def __init__(self, journal: Journal, clock: Clock, seconds: float) -> None:
        self._journal = journal
        self._clock = clock
        self._seconds = seconds
        self._stores: dict[str, SessionStore] = {}
        self._started_at = clock.now()
        self._started = trio.current_time()
        self._nearly_all_by = math.inf  # When they had been received, as the last round found.

    async def adopt(self, agent_id: str, store: SessionStore) -> None:
        """Clear what a killed process left of an agent's sessions, and expire them from now on."""
        if agent_id not in self._stores:
            store.keep_only(await self._journal.read(lambda q: q.pinned_session_ids(agent_id)))
        self._stores[agent_id] = store

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Forget in rounds, until cancelled. A round that fails is tried again at the next."""
        task_status.started()
        while True:
            try:
                now = await self._time_to_prune_by()
                await self._expire_sessions(now - self._seconds)
                await self._prune(now)
            except JournalError as error:
                if not self._journal.failure:  # That has been logged already.
                    logger.warning("old rows were not pruned: %s", error)
            await trio.sleep(min(3600, self._seconds / 10))

    async def _time_to_prune_by(self) -> float:
        """Return the time of day, after an hour's warning if by it nearly everything is too old."""
        found = await self._journal.read(lambda queries: queries.time_of_event_at(_NEARLY_ALL))
        now = self._clock.now()
        # The last round's answer counts too, or events stored since a leap would hide the leap.
        earlier, self._nearly_all_by = self._nearly_all_by, math.inf if found is None else found
        received_at = min(earlier, self._nearly_all_by)
        if received_at >= now - self._seconds or self._was_seen_to_age(received_at):
            return now
        logger.warning(
            "nearly all of the journal is older than retention_days (%g) by this machine's clock,"
            " which reads %s. It will be pruned in an hour. To keep it, correct the clock, or"
            " stop and raise retention_days",
            self._seconds / 86_400,
            timestamp_of(now),
        )
        await trio.sleep(_WARNING_SECONDS)
        self._nearly_all_by = math.inf
        return self._clock.now()

    def _was_seen_to_age(self, received_at: float) -> bool:
        """Say whether this run stored it, and has run for the whole retention since."""
        running_seconds = trio.current_time() - self._started  # No setting of the clock moves it.
        return 0 <= received_at - self._started_at < running_seconds - self._seconds

    async def _expire_sessions(self, cutoff: float) -> None:
        for agent_id, session_id in await self._journal.change(lambda s: s.expire_pins(cutoff)):
            if session_id and agent_id in self._stores:
                try:
                    self._stores[agent_id].discard(session_id)
                except Exception as error:
                    logger.warning("session %s was not removed: %s", session_id, describe(error))

    async def _prune(self, now: float) -> None:
        def prune_some(store: Store) -> bool:
            return store.prune(now - self._seconds, now, at_most)

        journal = self._journal
        at_most, before, has_pruned = _PRUNED_AT_ONCE, journal.rows_written, False
        while await journal.change(prune_some):
            # Small rounds keep commits quick, but must outpace what arrives between them.
            at_most = max(_PRUNED_AT_ONCE, 2 * (journal.rows_written - before))
            before, has_pruned = journal.rows_written, True
        for agent, changed in list(journal.changed_rooms.items()) if has_pruned else ():
            changed.update(await journal.search(methodcaller("rooms", agent), upkeep=True))
