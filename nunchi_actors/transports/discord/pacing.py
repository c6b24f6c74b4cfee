"""How soon to connect again. Discord resets the token of a bot that starts 1,000 sessions a day."""

import random
from collections import deque

from attrs import define, field

_HOUR = 3600.0
_FREE_SESSIONS = 3


@define(kw_only=True)
class Pacing:
    """Outlives crashes of the transport, so that restarts are paced like any other connection."""

    retry_seconds: float = 1  # Doubles with each failure in a row.
    retry_max_seconds: float = 60
    session_seconds: float = 5  # Between new sessions. Doubles after the third in an hour.
    session_max_seconds: float = 300
    stable_seconds: float = 30  # A connection that lasted this long ends a row of failures.
    _failures: int = field(default=0, init=False)
    _sessions: deque[float] = field(factory=lambda: deque(maxlen=16), init=False)

    def retry_delay(self, lasted_seconds: float) -> float:
        """The wait after a connection or login has ended. The first retry is immediate."""
        failures = 0 if lasted_seconds >= self.stable_seconds else self._failures
        self._failures = min(failures + 1, 32)
        if failures == 0:
            return 0
        ceiling = min(self.retry_seconds * 2.0 ** (failures - 1), self.retry_max_seconds)
        return ceiling * random.uniform(0.5, 1)

    def next_session_at(self, now: float) -> float:
        if not self._sessions:
            return now
        recent = sum(now - start < _HOUR for start in self._sessions)
        spacing = self.session_seconds * 2.0 ** max(0, recent - _FREE_SESSIONS)
        return max(now, self._sessions[-1] + min(spacing, self.session_max_seconds))

    def count_session(self, now: float) -> None:
        self._sessions.append(now)
