"""Which rooms are paused. None stands for every agent, or every room."""

from typing import NamedTuple

from nunchi_actors.errors import NunchiError

MAX_RULES = 10_000


class PauseRule(NamedTuple):
    agent: str | None
    room: str | None
    paused: bool

    def covers(self, agent: str | None, room: str | None) -> bool:
        return self.agent in (None, agent) and self.room in (None, room)

    def overlaps(self, other: "PauseRule") -> bool:
        pairs = ((self.agent, other.agent), (self.room, other.room))
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


def is_paused(rules: tuple[PauseRule, ...], agent: str, room: str) -> bool:
    """The latest rule that covers a room decides, so one room can resume while all are paused."""
    return next((rule.paused for rule in reversed(rules) if rule.covers(agent, room)), False)


def with_rule(rules: tuple[PauseRule, ...], new: PauseRule) -> tuple[PauseRule, ...]:
    """Raises at the limit, since to forget an older rule would let its room speak."""
    kept = tuple(rule for rule in rules if not new.covers(rule.agent, rule.room))
    if not new.paused and not any(rule.paused for rule in kept):
        return ()
    if not new.paused and not any(rule.paused and rule.overlaps(new) for rule in kept):
        return kept
    if len(kept) >= MAX_RULES:
        raise NunchiError(
            f"{MAX_RULES} pauses and exceptions to them stand, which is the limit; "
            "pause or resume a whole agent to clear its own"
        )
    return (*kept, new)
