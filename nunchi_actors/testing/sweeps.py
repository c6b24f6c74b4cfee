"""The sweep: one run for each seed, fault and scheduler step."""

import random
from collections.abc import Iterable

from .faults import FAULTS, Fault
from .runs import Report, Run
from .setting import Around, Scenario, Setting

_LONGEST_REAL_RECOVERY_SECONDS = 1


def sweep(
    scenario: Scenario,
    *,
    faults: Iterable[str | Fault] | None = None,
    seeds: int | Iterable[int] = 2,
    every: int = 1,
    around: Around | None = None,
    real_time: bool = False,
) -> Report:
    """Run `scenario` once for each seed, fault and step, and check the invariants each time.

    `every=n` tries one in n of a fault's steps. `around` opens something, such as a server, that
    outlives the runtime; the scenario finds it in `World.fixture`. `real_time` keeps the clock
    from leaping over sockets and processes. Raises `Violation`, or a plain `AssertionError` if
    the faults did not reach both sides of the commit point, or one in `faults` could never strike.
    """
    if every < 1:
        raise ValueError(f"every must be 1 or more, not {every!r}")
    setting = Setting(scenario=scenario, around=around, real_time=real_time)
    chosen = _choose(faults, real_time)
    report = Report()
    idle = {fault.name for fault in chosen if faults is not None}
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        survey = setting.run(seed, survey=chosen)
        idle -= {name for name, steps in survey.occasions.items() if steps}
        left_out = []
        for fault in chosen:
            first = random.Random(f"{seed} {fault.name}").randrange(every)
            for index, step in enumerate(survey.occasions[fault.name]):
                if index % every == first:
                    report.add(setting.run(seed, fault, step))
                else:
                    left_out.append((fault, step))
        for fault, step in left_out:  # A thin sample can miss a side by chance.
            if (not report.before_commit and step in survey.sides[False]) or (
                not report.after_commit and step in survey.sides[True]
            ):
                report.add(setting.run(seed, fault, step))
    if not (report.before_commit and report.after_commit):
        raise AssertionError(f"the sweep did not reach both sides of the commit point: {report}")
    if idle:
        raise AssertionError(f"the scenario had nothing to strike for {', '.join(sorted(idle))}")
    return report


def replay(
    scenario: Scenario,
    *,
    seed: int = 0,
    fault: str | Fault | None = None,
    step: int = 0,
    around: Around | None = None,
    real_time: bool = False,
) -> Run:
    """One run of a sweep, or without `fault` the scenario as it stands. Raises `Violation`."""
    setting = Setting(scenario=scenario, around=around, real_time=real_time)
    chosen = None if fault is None else _named(fault)
    run = setting.run(seed, chosen, step)
    if chosen and not run.fault:  # A stale step must not pass for a bug that has been fixed.
        raise AssertionError(f"{chosen.name!r} found nothing to strike from step {step} on")
    return run


def _choose(faults: Iterable[str | Fault] | None, real_time: bool) -> list[Fault]:
    if faults is None:
        limit = _LONGEST_REAL_RECOVERY_SECONDS if real_time else float("inf")
        return [fault for fault in FAULTS.values() if fault.recovery_seconds <= limit]
    return [_named(fault) for fault in ([faults] if isinstance(faults, str) else faults)]


def _named(fault: str | Fault) -> Fault:
    if isinstance(fault, Fault):
        return fault
    if fault not in FAULTS:
        raise ValueError(f"there is no fault {fault!r}; the faults are {', '.join(FAULTS)}")
    return FAULTS[fault]
