"""What the journal holds of one person, and what it keeps of those who were forgotten."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import frozen

from nunchi_actors.errors import NunchiError

if TYPE_CHECKING:
    from .store import MemoRow, PinRow, RoomKey

FORGOTTEN = "forgotten"  # The setting that says when each was forgotten, by `digest`.
ERASED = "(erased)"


class UnknownPerson(NunchiError):
    """An id names nobody in the journal, or several people."""


class Appearance(NamedTuple):
    """A stored event that is a person's own, or that mentions them."""

    key: "RoomKey"
    id: str
    received_at: float
    document: dict[str, Any]
    extras: dict[str, Any]


@frozen(kw_only=True)
class PersonCounts:
    """How much is stored of a person, or was erased. Each agent's copy of an event counts."""

    person: str  # The actor id.
    events: int
    mentions: int
    memos: int
    sessions: int
    rooms: int


@frozen(kw_only=True)
class Trace:
    """Where a person is in the journal. It is empty for one who has been forgotten."""

    person: str
    names: tuple[str, ...] = ()
    events: tuple[Appearance, ...] = ()
    mentions: tuple[Appearance, ...] = ()
    memos: tuple["MemoRow", ...] = ()
    pins: tuple["PinRow", ...] = ()  # Of the sessions that may have been shown any of these.
    is_stored: bool = True

    def rooms(self) -> set[tuple[str, str, str]]:
        """Return the agent, id and scope of each room that holds any of it."""
        return {
            *(each.key for each in (*self.events, *self.mentions)),
            *((memo.agent, memo.room, memo.scope) for memo in self.memos),
            *((pin.agent, pin.room, pin.scope) for pin in self.pins),
        }

    def sessions(self) -> list[tuple[str, str]]:
        """Return the agent and the id of each session."""
        return [(pin.agent, json.loads(pin.session)[0]) for pin in self.pins if pin.session]

    def counts(self) -> PersonCounts:
        return PersonCounts(
            person=self.person,
            events=len(self.events),
            mentions=len(self.mentions),
            memos=len(self.memos),
            sessions=len(self.pins),
            rooms=len({key[1:] for key in self.rooms()}),
        )


def digest(actor_id: str) -> str:
    """Return what stands for a forgotten id, which may itself be a name."""
    return hashlib.sha256(actor_id.encode(errors="replace")).hexdigest()[:24]


def bare(actor_id: str) -> str:
    """Return the platform's own id: `123` for `discord:actor:123`."""
    return actor_id.rpartition(":")[2]


def with_forgotten(forgotten: Mapping[str, float], person: str, at: float) -> dict[str, float]:
    """Add a person. Their bare id is marked too, so that a second `forget` knows it."""
    return {**forgotten, digest(person): at, digest(f"\0{bare(person)}"): at}


def was_forgotten(forgotten: Mapping[str, float], typed: str) -> bool:
    return digest(typed) in forgotten or digest(f"\0{typed}") in forgotten


def choose(typed: str, actor_ids: Collection[str]) -> str | None:
    """Return the actor that was meant: by the whole id, or else by the platform's bare one."""
    if typed in actor_ids:
        return typed
    fitting = sorted(id for id in actor_ids if bare(id) == typed)
    if len(fitting) > 1:
        raise UnknownPerson(f"{typed} could be {' or '.join(fitting)}; give the whole id")
    return fitting[0] if fitting else None


def naming(words: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that finds any of these, in any case, but not within a Latin word."""
    listed = sorted({word.strip() for word in words if len(word.strip()) > 1}, key=len)
    either = "|".join(map(re.escape, reversed(listed))) or "(?!)"
    return re.compile(rf"(?<![a-z0-9])(?:{either})(?![a-z0-9])", re.IGNORECASE)
