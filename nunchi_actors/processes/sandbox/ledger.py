"""The proxy's verdicts, as notes of a turn.

A turn keeps 256 notes and may take two looks, and the program decides how often it asks. So each
class of verdict has an allowance of its own: no flood of allowed or repeated requests can push out
a denial. What exceeds an allowance is counted.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from nunchi_actors.errors import BackendError
from nunchi_actors.ports import Turn
from nunchi_actors.rules.text import shorten, visible

logger = logging.getLogger(__name__)

Verdict = Literal["allow", "deny", "fail"]

_ALLOWANCES = {"deny": 64, "allow": 12, "fail": 12, "repeat": 16}
_COUNTED_BY_HOST = 16
_NAMED_CHARACTERS = 200


class Ledger:
    """Writes the proxy's verdicts as notes, within an allowance for each class."""

    def __init__(self, note: Callable[[str, str], None]) -> None:
        self._note = note
        self._left = dict(_ALLOWANCES)
        self._noted: dict[tuple[Verdict, str], int] = {}  # With the repeats that have no note.
        self._unlisted: Counter[Verdict] = Counter()

    def record(self, verdict: Verdict, detail: str) -> None:
        allowance = "repeat" if (verdict, detail) in self._noted else verdict
        if self._left[allowance]:
            self._left[allowance] -= 1
            self._noted[verdict, detail] = 0
            self._note(f"egress-{verdict}", detail)
        elif allowance == "repeat":
            self._noted[verdict, detail] += 1
        else:
            self._unlisted[verdict] += 1

    def named(self, verdict: Verdict) -> str:
        """Return the hosts that got this verdict, as a short list for a message."""
        details = (detail for each, detail in self._noted if each == verdict)
        return shorten(", ".join(details), _NAMED_CHARACTERS)

    def close(self) -> None:
        """Note the counts of what went over the allowances."""
        for rank, ((verdict, detail), count) in enumerate((+Counter(self._noted)).most_common()):
            if rank < _COUNTED_BY_HOST:
                self._note(f"egress-{verdict}", f"{count} more of {detail}")
            else:
                self._unlisted[verdict] += count
        for verdict, count in self._unlisted.items():
            self._note(f"egress-{verdict}", f"{count} more, not listed")


@contextmanager
def open_ledger(turn: Turn) -> Iterator[Ledger]:
    """Yield a ledger for one look. A failure then names the hosts that it may be due to."""
    ledger = Ledger(turn.note)
    try:
        yield ledger
    except BackendError as error:
        causes = {"the network denied": ledger.named("deny"), "no route to": ledger.named("fail")}
        if not any(causes.values()):
            raise
        detail = "; ".join(
            [error.detail, *(f"{k} {hosts}" for k, hosts in causes.items() if hosts)]
        )
        wait = error.retry_after_seconds
        raise BackendError(error.code, detail, retry_after_seconds=wait) from None
    finally:
        ledger.close()
        if denied := ledger.named("deny"):
            logger.warning("%s was denied %s", visible(turn.wake.self.participant_id), denied)
