"""Tables that stay bounded however long the bot runs."""

import time
from collections import OrderedDict
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """A mapping that forgets the entry that has gone unused for longest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: OrderedDict[str, Value] = OrderedDict()

    def get(self, key: str | None) -> Value | None:
        if key is None or key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key]

    def put(self, key: str, value: Value) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._limit:
            self._entries.popitem(last=False)

    def values(self) -> list[Value]:
        return list(self._entries.values())

    def discard(self, key: str) -> None:
        self._entries.pop(key, None)

    def clear(self) -> None:
        self._entries.clear()


class Toggles:
    """Makes ids for reactions and membership changes, where a platform gives none.

    The same change again gets the same id, and so is a duplicate. A change back gets a new one.
    No id is used twice, because the journal remembers ids that this table has forgotten.
    """

    def __init__(self) -> None:
        self._last: Recent[tuple[str, str]] = Recent(10_000)

    def id_for(self, subject: str, change: str) -> str:
        last = self._last.get(subject)
        if last is None or last[0] != change:
            last = (change, f"{subject}:{change}:{time.time_ns()}")
        self._last.put(subject, last)
        return last[1]
