"""What came of one run, and of a whole sweep."""

from collections import Counter
from collections.abc import Mapping, Sequence

from attrs import define, field, frozen

from nunchi_actors.journal import TurnRecord

from .history import Line


@frozen(kw_only=True)
class Run:
    call: str  # Of `replay`, to run it again.
    seed: int
    fault: str | None  # None if none struck.
    step: int
    problems: tuple[str, ...]
    trace: tuple[Line, ...] = field(repr=False)
    turns: tuple[TurnRecord, ...] = field(repr=False)
    digest: str  # Equal for runs in which the same tasks did the same things in the same order.
    stopped_before_commit: bool  # It struck a turn, which then never committed.
    struck_after_commit: bool  # It struck between a turn's commit point and its end.
    # For a sweep to plan with: see `Stepper`.
    occasions: Mapping[str, Sequence[int]] = field(repr=False)
    sides: Mapping[bool, set[int]] = field(repr=False)

    def __str__(self) -> str:
        return "\n".join((*self.problems, self.call, " step      time", *map(str, self.trace)))


class Violation(AssertionError):
    """An invariant was broken. The message holds the call that replays it, and the trace."""

    def __init__(self, run: Run) -> None:
        super().__init__(str(run))
        self.run = run


@define
class Report:
    runs: Counter[str] = field(factory=Counter)  # By fault.
    schedules: set[str] = field(factory=set, repr=False)  # The distinct `Run.digest`s among them.
    before_commit: int = 0  # Runs in which the fault stopped a turn short of the commit point.
    after_commit: int = 0  # Runs in which it struck a turn that had passed it.

    def add(self, run: Run) -> None:
        if run.fault:
            self.runs[run.fault] += 1
            self.schedules.add(run.digest)
            self.before_commit += run.stopped_before_commit
            self.after_commit += run.struck_after_commit

    def __str__(self) -> str:
        return (
            f"{self.runs.total()} runs, {len(self.schedules)} distinct schedules; "
            f"{self.before_commit} stopped a turn before its commit point, "
            f"{self.after_commit} struck one after it"
        )
