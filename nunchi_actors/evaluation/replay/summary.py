"""What a replay comes to: wake rate, recall and cost, beside two gates that need no judgment."""

import statistics
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

from nunchi_actors.ports import Usage

from .judging import Verdict
from .moments import RECENT_MESSAGES

MENTION_ONLY = "mention only"
RECENT_SPEAKER = f"mention, or spoke in the last {RECENT_MESSAGES}"

Table = list[list[str]]


class Tally:
    """Pools the verdicts of one judge, over one seat or many."""

    def __init__(self, title: str, judge: str, caveat: str = "") -> None:
        self.title = title
        self.judge = judge
        self.caveat = caveat
        self.judged = 0
        self.answered = 0
        self.answered_in_silence = 0  # Unnamed, and with no post of its own in the snapshot.
        self.dispositions: Counter[str] = Counter()
        self.errors = 0
        self.last_error = ""
        self.usage = Usage()
        self._milliseconds = array("f")
        self._woke: Counter[str] = Counter()
        self._caught: Counter[str] = Counter()
        self._caught_in_silence: Counter[str] = Counter()

    def add(self, verdict: Verdict) -> None:
        moment = verdict.moment
        woken = {
            self.judge: verdict.woke,
            MENTION_ONLY: moment.is_mention,
            RECENT_SPEAKER: moment.is_mention or moment.spoke_recently,
        }
        gates = [gate for gate, woke in woken.items() if woke]
        self.judged += 1
        self._woke.update(gates)
        if moment.was_answered:
            self.answered += 1
            self._caught.update(gates)
            if moment.is_silent and not moment.is_mention:
                self.answered_in_silence += 1
                self._caught_in_silence.update(gates)
        self.dispositions[verdict.disposition] += 1
        self.usage += verdict.usage
        self._milliseconds.append(verdict.milliseconds)
        if verdict.error:
            self.errors, self.last_error = self.errors + 1, verdict.error

    def wake_rate(self, gate: str | None = None) -> float | None:
        return _share(self._woke[gate or self.judge], self.judged)

    def recall(self, gate: str | None = None) -> float | None:
        return _share(self._caught[gate or self.judge], self.answered)

    def recall_in_silence(self, gate: str | None = None) -> float | None:
        return _share(self._caught_in_silence[gate or self.judge], self.answered_in_silence)

    def heading(self) -> str:
        text = f"{self.title}: {self.judged:,} judged"
        if self.answered:
            text += f", {self.answered:,} of them answered in the log"
            text += f" ({self.answered_in_silence:,} while silent and unnamed)"
        return text

    def table(self) -> Table:
        """With its header. Recall needs messages that the seat's occupant is known to answer."""
        rows = [["Gate", "Wake rate", "Recall", "Recall, silent and unnamed"]]
        for gate in (self.judge, MENTION_ONLY, RECENT_SPEAKER):
            shares = (self.wake_rate(gate), self.recall(gate), self.recall_in_silence(gate))
            rows.append([gate, *map(percent, shares)])
        return rows if self.answered else [row[:2] for row in rows]

    def notes(self) -> Iterator[str]:
        if not self.judged:
            return
        yield ", ".join(f"{count:,} {name}" for name, count in self.dispositions.most_common())
        usage, median = self.usage, statistics.median(self._milliseconds)
        yield (
            f"Attention took {usage.input_tokens:,} input and {usage.output_tokens:,} output"
            f" tokens, and a median of {median:,.2f} ms a judgment"
        )
        if self.errors:
            yield f"{self.errors:,} judgments failed; the last with {self.last_error}"
        if not self.answered:
            yield "No recall: the log has no reply link from this seat to a judged message"
        if self.caveat:
            yield self.caveat

    def lines(self) -> list[str]:
        body = [*aligned(self.table()), *self.notes()] if self.judged else []
        return [self.heading(), *(f"  {line}" for line in body)]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def aligned(table: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the numbers to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in table]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
