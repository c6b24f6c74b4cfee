"""The host's sense of timing: the manners of `rules`, with a clock and a memory."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import trio

from nunchi_actors.actors.seat import Seat
from nunchi_actors.errors import BackendError
from nunchi_actors.journal import TurnRecord
from nunchi_actors.rules.manners import HOUR_SECONDS, Activity, BackOff, Move, settled_at
from nunchi_actors.rules.snapshot import View

logger = logging.getLogger(__name__)

_BAD_ANSWERS = ("malformed-output", "rejected")  # The provider works; the ceilings bound these.


class Pacing:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._manners = seat.manners
        self._activity = Activity()
        self._failures: dict[str, BackOff] = {}
        self._last_news_at = -math.inf

    async def restore(self) -> None:
        """Ceilings hold across dormancy and restarts."""
        manners, log = self._manners, self._seat.log
        if manners.max_turns_per_hour or manners.max_tokens_per_hour or manners.facts:
            for record in await log.turns_since(log.clock.now() - HOUR_SECONDS):
                self.record(record)

    def heard_news(self) -> None:
        self._last_news_at = trio.current_time()

    async def wait_for_the_moment(self) -> None:
        """Until the room has settled and no back end is being left alone."""
        began = trio.current_time()
        while True:
            back_offs = (*self._failures.values(), *self._seat.refusals.values())
            settled = settled_at(self._manners, began, self._last_news_at)
            moment = max([settled, *(back_off.until for back_off in back_offs)])
            if trio.current_time() >= moment:
                return
            await trio.sleep_until(moment)

    def limit(self, view: View) -> str | None:
        return self._activity.limit(self._manners, view.bot_turns, self._seat.log.clock.now())

    def facts(self, view: View, *, asked_again: bool) -> Mapping[str, Any]:
        facts = dict(view.facts)
        if self._manners.facts:
            facts["own_recent_turns"] = self._activity.recent_turns(self._seat.log.clock.now())
        if asked_again:
            facts["quiet_seconds_since_you_chose_to_wait"] = self._manners.wait_seconds
        return facts

    def record(self, turn: TurnRecord) -> None:
        self._activity.record(
            Move(turn.started_at, turn.trigger_event_id, turn.outcome),
            woke=turn.wake_source is not None,
            tokens=turn.input_tokens + turn.output_tokens,
        )

    def answered(self, stage: str, failure: BackendError | None) -> None:
        """A refusal is about the account, so it holds all rooms; other failures hold this one."""
        if failure is None or (stage == "participant" and failure.code in _BAD_ANSWERS):
            for table in (self._failures, self._seat.refusals):
                if stage in table:
                    table[stage].succeeded()
        elif failure.retry_after_seconds is not None or self._manners.back_off:
            table = self._failures if failure.retry_after_seconds is None else self._seat.refusals
            back_off, now = table.setdefault(stage, BackOff()), trio.current_time()
            if now < back_off.until:
                return  # Another room has just been refused too: one outage, not two.
            back_off.failed(failure, now)
            if now < back_off.until:
                agent, seconds = self._seat.agent.id, back_off.until - now
                logger.warning(
                    "%s backs off for %.0f s; %s said: %s", agent, seconds, stage, failure
                )
