"""What a reader did not take from a file. Nothing is dropped without a word."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from nunchi_actors.contract import ContractError
from nunchi_actors.rules.text import shorten
from nunchi_actors.transports.lines import BadLine

_LISTED = 10  # Problems, and kinds. The rest are only counted.


class Omissions:
    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self._problems: list[str] = []
        self._problem_count = 0

    @contextmanager
    def reading(self, where: str) -> Iterator[None]:
        """One item of the file. If it cannot be used, that is noted and the rest is read."""
        try:
            yield
        except (BadLine, ContractError) as error:
            self.note(f"{where} skipped: {error}")

    def note(self, problem: str) -> None:
        self._problem_count += 1
        if len(self._problems) < _LISTED:
            self._problems.append(problem)

    def leave_out(self, kind: str) -> None:
        """Count a sound item that is not talk, or whose type the reader does not know."""
        kind = shorten(kind, 40)
        is_listed = kind in self.left_out or len(self.left_out) < _LISTED
        self.left_out[kind if is_listed else "other kinds"] += 1

    @property
    def problems(self) -> list[str]:
        unlisted = self._problem_count - len(self._problems)
        return self._problems + ([f"and {unlisted:,} more problems"] if unlisted else [])

    @property
    def left_out_phrase(self) -> str:
        """Empty if nothing was."""
        kinds = ", ".join(f"{kind} ({number:,})" for kind, number in self.left_out.most_common())
        return kinds and f"left out: {kinds}"
