"""Which of a room's events are still news: three positions, and every way in which they move.

A position counts arrivals. What came after `dealt_with` is shown to the next turn as new, but only
what came after `offered` can start that turn. So the news of a turn that failed is not lost, and
does not make the turn run again and again.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

Change = Literal["opened", "revisited", "seen", "unfinished", "retracted", "stopped"]


class News(NamedTuple):
    dealt_with: int = 0
    offered: int = 0
    before_turn: int = 0  # What `dealt_with` was as the latest turn began.

    def after(self, change: Change, position: int = 0) -> "News":
        return News(*_TRANSITIONS[change](self, position))


_TRANSITIONS: Mapping[Change, Callable[[News, int], tuple[int, int, int]]] = {
    # A turn begins, on everything up to `at`.
    "opened": lambda news, at: (at, at, news.dealt_with),
    # A turn begins that no news called for.
    "revisited": lambda news, _: (news.dealt_with, news.offered, news.dealt_with),
    # The agent has looked as far as `at` within its turn, so that starts no further turn.
    "seen": lambda news, at: (max(news.dealt_with, at), max(news.offered, at), news.before_turn),
    # The turn ended with no decision. The next one, whatever starts it, is shown its news.
    "unfinished": lambda news, _: (news.before_turn, news.offered, news.before_turn),
    # A delete cancelled the turn. One person's delete must not cost the others their answer.
    "retracted": lambda news, _: (news.before_turn, news.before_turn, news.before_turn),
    # A stop, a gap or a restart: everything up to `at` is context from now on.
    "stopped": lambda _, at: (at, at, at),
}
