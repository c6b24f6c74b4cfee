"""Tasks and child processes that a run leaves behind."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from .history import History
from .scheduling import all_tasks


@contextmanager
def no_leftovers(
    history: History, *, processes: bool, tasks: Callable[[], set[trio.lowlevel.Task]] = all_tasks
) -> Iterator[None]:
    """`tasks` lists the living tasks that the runtime answers for."""
    earlier, children = tasks(), _child_processes() if processes else set()
    try:
        yield
    finally:
        for name in sorted(task.name for task in tasks() - earlier):
            history.problem(f"leak: the task {name} outlived the runtime")
        for pid in sorted(_child_processes() - children if processes else ()):
            history.problem(f"leak: the process {pid} outlived the runtime")


def _child_processes() -> set[str]:
    if not (lists := list(Path("/proc/self/task").glob("*/children"))):
        found = subprocess.run(["pgrep", "-P", str(os.getpid())], capture_output=True, text=True)
        return set(found.stdout.split())
    children: set[str] = set()
    for listed in lists:
        with suppress(FileNotFoundError, ProcessLookupError):  # Its thread has just ended.
            children.update(listed.read_text().split())
    return children
