"""Seeded scheduling. This is the only module that uses trio's private names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio
from trio._core import _run


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside the block, the order in which trio runs ready tasks depends on `seed` alone.

    The switch is one for the whole process, so other threads must not run trio meanwhile.
    """
    scheduler: Any = _run
    was_allowed, state = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r.getstate()
    scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
    scheduler._r.seed(seed)
    try:
        yield
    finally:
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = was_allowed
        scheduler._r.setstate(state)


def descendants(task: trio.lowlevel.Task) -> Iterator[trio.lowlevel.Task]:
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield child
            yield from descendants(child)


def all_tasks() -> set[trio.lowlevel.Task]:
    root = trio.lowlevel.current_root_task()
    return set(descendants(root)) if root else set()


def break_shields() -> None:
    """Let a cancel through everywhere, so that a run that hangs can still be reported."""
    for task in all_tasks():
        status: Any = task._cancel_status
        while status is not None:
            status._scope.shield = False
            status = status.parent
