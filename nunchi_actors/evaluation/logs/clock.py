"""Timestamps for a log that gives only the time of day."""

import re
from datetime import UTC, datetime

from nunchi_actors.contract import timestamp_of

TIME = r"\d{1,2}[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?:\s?[AaPp]\.?[Mm]\.?)?"
_HOUR = 3600
_DAY = 24 * _HOUR
_JITTER_SECONDS = 2 * _HOUR  # Less far back is a late line or the end of summer time.
_ANY_DAY = datetime(2000, 1, 1, tzinfo=UTC).timestamp()


class Clock:
    """Counts the days as the time wraps round. Some loggers go from 12:59 to 01:00."""

    def __init__(self) -> None:
        self._start = _ANY_DAY
        self._previous = 0
        self._has_24_hours = False

    def stamp(self, text: str) -> str | None:
        seconds = _seconds(text.strip())
        if seconds is None:
            return None
        self._has_24_hours |= not _HOUR <= seconds < 13 * _HOUR
        if seconds < self._previous - _JITTER_SECONDS:
            self._start += _DAY if self._has_24_hours else _DAY // 2
        self._previous = seconds
        return timestamp_of(self._start + seconds)


def _seconds(text: str) -> int | None:
    if not re.fullmatch(TIME, text):
        return None
    hour, minute, second, *_ = (*map(int, re.findall(r"\d+", text)), 0)
    if "m" in text.lower():
        hour = hour % 12 + (12 if "p" in text.lower() else 0)
    return hour * _HOUR + minute * 60 + second if hour < 24 and minute < 60 else None
