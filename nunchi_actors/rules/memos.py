"""Decides what a move may keep for later: a note, a follow-up, a quiet spell. Each is a memo."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import Literal, NamedTuple, Protocol

from nunchi_actors.errors import TurnError
from nunchi_actors.ports import FollowUp, Riders

from .text import storable

MemoKind = Literal["note", "follow-up", "quiet"]

MAX_CHARACTERS = 500
MAX_IN_ROOM: dict[MemoKind, int] = {"note": 100, "follow-up": 100, "quiet": 100}
MAX_FOR_PERSON: dict[MemoKind, int] = {"note": 20, "follow-up": 10}  # In one room.
MAX_QUIET_SECONDS = 86_400
MAX_FOLLOW_UP_SECONDS = 366 * 86_400
DUE_PREFIX = "due:"  # Begins the id of the event that stands for a follow-up in its turn.


class Kept(Protocol):
    """A memo that is stored."""

    @property
    def kind(self) -> str: ...
    @property
    def author_id(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def due_at(self) -> float | None: ...


class Wanted(NamedTuple):
    """A memo to store."""

    kind: MemoKind
    text: str
    due_at: float | None  # When a follow-up is due, or a quiet spell ends.


def stand_in_id(memo_id: str, due_at: float | None) -> str:
    """Return the id of the event that stands for a follow-up in its turn."""
    return f"{DUE_PREFIX}{memo_id}:{int(due_at or 0)}"


def quiet_until(kept: Sequence[Kept]) -> float:
    return max((memo.due_at or 0 for memo in kept if memo.kind == "quiet"), default=0)


def is_replaced(memo: Kept, author_id: str, now: float) -> bool:
    """Whether a person's new quiet spell ends this memo. Another's must outlast their delete."""
    return memo.kind == "quiet" and (memo.author_id == author_id or (memo.due_at or 0) <= now)


def wanted_memos(
    riders: Riders, kept: Sequence[Kept], author_id: str, now: float, zone: tzinfo | None
) -> Iterator[Wanted]:
    """Yield what the riders add to a room's memos. Raises `TurnError` for what cannot be kept."""
    if riders.remember is not None:
        text = _text("remember", riders.remember)
        if all((memo.kind, memo.text) != ("note", text) for memo in kept):
            _check_space("note", kept, author_id)
            yield Wanted("note", text, None)
    if (follow_up := riders.follow_up) is not None:
        if not isinstance(follow_up, FollowUp):
            raise TurnError(f"follow_up must be a FollowUp, not {type(follow_up).__name__}")
        _check_space("follow-up", kept, author_id)
        yield Wanted(
            "follow-up", _text("a follow-up's note", follow_up.note), _due(follow_up, now, zone)
        )
    if riders.quiet_seconds is not None:
        until = now + min(_seconds("quiet_seconds", riders.quiet_seconds), MAX_QUIET_SECONDS)
        own = [memo for memo in kept if memo.author_id == author_id]
        others = sum(m.kind == "quiet" and not is_replaced(m, author_id, now) for m in kept)
        if until > max(now, quiet_until(own)):  # Nothing that is said can make the agent louder.
            if others >= MAX_IN_ROOM["quiet"]:
                raise TurnError(f"this room has {others} quiet spells, which is the limit")
            yield Wanted("quiet", "", until)


def _text(what: str, text: object) -> str:
    if not (isinstance(text, str) and 0 < len(text.strip()) <= MAX_CHARACTERS):
        raise TurnError(f"{what} must be text of 1 to {MAX_CHARACTERS} characters")
    return storable(text.strip())


def _seconds(what: str, value: object) -> float:
    if isinstance(value, bool) or not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise TurnError(f"{what} must be a number of seconds, and not negative")
    return value


def _due(follow_up: FollowUp, now: float, zone: tzinfo | None) -> float:
    if (follow_up.at is None) == (follow_up.after_seconds is None):
        raise TurnError("a follow-up needs either after_seconds or at")
    if follow_up.at is None:
        seconds = _seconds("after_seconds", follow_up.after_seconds)
    else:
        try:
            at = datetime.fromisoformat(follow_up.at)
            seconds = (at if at.tzinfo else at.replace(tzinfo=zone)).timestamp() - now
        except (TypeError, ValueError, OverflowError):
            raise TurnError("a follow-up's `at` must be ISO 8601, as in 2027-03-01T09:00") from None
        if seconds < -60:
            raise TurnError(f"the follow-up's time, {follow_up.at}, has passed")
    if seconds > MAX_FOLLOW_UP_SECONDS:
        raise TurnError("a follow-up can be a year away at most")
    return now + seconds


def _check_space(kind: MemoKind, kept: Sequence[Kept], author_id: str) -> None:
    authors = [memo.author_id for memo in kept if memo.kind == kind]
    remedy = f"the operator can remove some with `nunchi-trio {kind}s --remove`"
    if len(authors) >= MAX_IN_ROOM[kind]:
        raise TurnError(f"this room has {len(authors)} {kind}s, which is the limit; {remedy}")
    if (count := authors.count(author_id)) >= MAX_FOR_PERSON[kind]:
        raise TurnError(f"this person has {count} {kind}s here, which is the limit; {remedy}")
