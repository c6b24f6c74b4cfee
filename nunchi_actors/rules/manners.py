"""Rules of timing and quantity: when to look, when to stop, and when to leave a provider alone."""

import math
from collections import deque
from typing import Any, NamedTuple

from attrs import define

from nunchi_actors.errors import BackendError
from nunchi_actors.ports import Manners

HOUR_SECONDS = 3600
_TOLERATED_FAILURES = 2
_LONGEST_BACK_OFF_SECONDS = 60.0
_LONGEST_RETRY_AFTER_SECONDS = 600.0


def settled_at(manners: Manners, first_news_at: float, last_news_at: float) -> float:
    """When the room has been quiet for long enough, or has had its chance to be."""
    longest = max(manners.settle_max_seconds or math.inf, manners.settle_seconds)
    return min(last_news_at + manners.settle_seconds, first_news_at + longest)


class Move(NamedTuple):
    at: float
    trigger_event_id: str
    outcome: str


class Activity:
    """What the agent did in one room in the last hour."""

    def __init__(self) -> None:
        self._minutes: dict[int, tuple[int, int]] = {}  # Turns and tokens.
        self._moves: deque[Move] = deque(maxlen=5)

    def record(self, move: Move, *, woke: bool, tokens: int) -> None:
        minute = int(move.at // 60)
        if minute not in self._minutes:
            self._minutes = {m: spent for m, spent in self._minutes.items() if m > minute - 60}
        turns_before, tokens_before = self._minutes.get(minute, (0, 0))
        self._minutes[minute] = (turns_before + woke, tokens_before + tokens)
        if woke:
            self._moves.append(move)

    def limit(self, manners: Manners, bot_turns: int, now: float) -> str | None:
        """Why the agent may not take a turn now, if it may not."""
        if 0 < manners.max_bot_turns <= bot_turns:
            return f"{bot_turns} bot turns since a person last spoke (max_bot_turns)"
        spent = [spent for minute, spent in self._minutes.items() if minute > now // 60 - 60]
        if 0 < manners.max_turns_per_hour <= (turns := sum(turns for turns, _ in spent)):
            return f"{turns} turns in the last hour (max_turns_per_hour)"
        if 0 < manners.max_tokens_per_hour <= (tokens := sum(tokens for _, tokens in spent)):
            return f"{tokens} tokens in the last hour (max_tokens_per_hour)"
        return None

    def recent_turns(self, now: float) -> list[dict[str, Any]]:
        return [
            {"trigger_event_id": trigger, "outcome": outcome, "seconds_ago": round(now - at)}
            for at, trigger, outcome in self._moves
            if now - at < HOUR_SECONDS
        ]


class Failure(NamedTuple):
    """A `BackendError` as a frozen value."""

    code: str
    detail: str
    retry_after_seconds: float | None = None

    @classmethod
    def of(cls, error: BackendError) -> "Failure":
        return cls(str(error.code), str(error.detail), error.retry_after_seconds)

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


@define
class BackOff:
    """Until when to leave a back end alone. Events wait and coalesce meanwhile."""

    until: float = -math.inf
    cause: Failure | None = None
    _named_until: float = -math.inf  # The end of the longest wait that the provider asked for.
    _failures: int = 0

    def succeeded(self) -> None:
        """End the back-off. A wait that was named holds, since the request may be an older one."""
        self._failures, self.until = 0, self._named_until

    def failed(self, failure: Failure, now: float) -> bool:
        """Count a failure, and return whether that makes the wait longer.

        A provider's refusal counts at once, and any other failure from the third in a row.
        """
        asked, before = failure.retry_after_seconds, max(self.until, now)
        if asked:
            named = now + min(_LONGEST_RETRY_AFTER_SECONDS, asked)
            self._named_until = max(self._named_until, named)
        if now >= self.until:  # Otherwise it is the same outage, seen from another turn.
            self._failures += 1
            doublings = self._failures - 1 - (_TOLERATED_FAILURES if asked is None else 0)
            if doublings >= 0:
                self.until = now + min(2.0 ** min(doublings, 16), _LONGEST_BACK_OFF_SECONDS)
        self.cause, self.until = failure, max(self.until, self._named_until)
        return self.until > before
