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
        self._last_mention = 0
        self._pause = trio.CancelScope()

    async def restore(self) -> None:
        """Ceilings hold across dormancy and restarts."""
        manners, log = self._manners, self._seat.log
        if manners.max_turns_per_hour or manners.max_tokens_per_hour or manners.facts:
            for record in await log.turns_since(log.clock.now() - HOUR_SECONDS):
                self.record(record)

    def heard_news(self, last_mention: int) -> None:
        self._last_news_at = trio.current_time()
        if last_mention != self._last_mention:
            self._last_mention = last_mention
            self._pause.cancel()

    async def wait_for_the_moment(self, opened: int) -> None:
        """Until the room has settled, and no back end is being left alone.

        Someone who addresses the agent does not wait for attention: the fall-back answers them.
        """
        began = trio.current_time()
        falls_back = self._seat.agent.attention_policy.error_action == "WAKE"
        while True:
            excused = "attention" if falls_back and self._last_mention > opened else None
            back_offs = (*self._failures.items(), *self._seat.refusals.items())
            settled = settled_at(self._manners, began, self._last_news_at)
            moment = max([settled, *(b.until for stage, b in back_offs if stage != excused)])
            if trio.current_time() >= moment:
                return
            with trio.CancelScope(deadline=moment) as self._pause:
                await trio.sleep_forever()

    def standing_refusal(self) -> BackendError | None:
        """Why attention's provider must not be asked now, if it has said so."""
        back_off = self._seat.refusals.get("attention")
        return back_off.cause if back_off and trio.current_time() < back_off.until else None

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
                return  # It is the same outage, seen from another turn.
            back_off.failed(failure, now)
            if now < back_off.until:
                agent, seconds = self._seat.agent.id, back_off.until - now
                logger.warning(
                    "%s backs off for %.0f s; %s said: %s", agent, seconds, stage, failure
                )
