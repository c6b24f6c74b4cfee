"""The constrained scalars of the V2 schemas. The converter enforces each `Must` on load."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any

import attrs


@attrs.frozen
class Must:
    """A constraint on a scalar: its wording in an error, and its test."""

    be: str
    holds: Callable[[Any], object]


CAPABILITY_NAME = re.compile(r"[a-z][a-z0-9_.-]*\.[a-z0-9_.-]+")

Name = Annotated[str, Must("a non-empty string", bool)]
Count = Annotated[int, Must("zero or more", lambda number: number >= 0)]
Budget = Annotated[int, Must("one or more", lambda number: number >= 1)]
Share = Annotated[float, Must("between 0 and 1", lambda number: 0 <= number <= 1)]
Sha256 = Annotated[str, Must("64 lower-case hex digits", re.compile("[0-9a-f]{64}").fullmatch)]
CapabilityName = Annotated[str, Must("a dotted lower-case name", CAPABILITY_NAME.fullmatch)]

# Marks a field that travels beside its document and is never dumped or loaded.
BESIDE = {"beside": True}


def seconds_of(timestamp: str | None) -> float | None:
    """An ISO 8601 time as Unix seconds, or None if it is not one. No zone means UTC."""
    if timestamp is None:
        return None
    try:
        moment = datetime.fromisoformat(timestamp)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None


def timestamp_of(seconds: float) -> str:
    """Return Unix seconds as an ISO 8601 time in UTC, to the millisecond."""
    return datetime.fromtimestamp(seconds, UTC).isoformat("T", "milliseconds")[:-6] + "Z"
