"""Finds the documents under the operator's paths, and has them read in another process."""

import json
import os
import stat
import sys
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from nunchi_actors.errors import BackendError
from nunchi_actors.processes import allowed_environment, open_program
from nunchi_actors.rules.text import storable

from . import formats

MAX_FILES = 50_000
READ_SECONDS = 120.0  # For one file.
_READER = (sys.executable, "-P", "-c", f"from {formats.__name__} import main; main()")
_ANSWER_BYTES = 128 * 1024 * 1024
_OTHER_PEOPLES = ("node_modules", "site-packages")


class File(NamedTuple):
    name: str  # As the operator would name it.
    location: str  # With no link in it.
    stamp: str  # Changes whenever the content or the permissions do.


def find(roots: Mapping[str, Path], excluded: Collection[Path]) -> tuple[list[File], list[str]]:
    """Return the documents under the named roots, and what is wrong there. It blocks."""
    files: dict[str, File] = {}
    problems = []
    barred = {os.path.realpath(path) for path in excluded}
    for root_name, root in roots.items():
        top = os.path.realpath(root)
        waiting = [(root_name, top)]
        while waiting:
            trio.from_thread.check_cancelled()
            name, location = waiting.pop()
            try:
                status = os.lstat(location)
                is_document = location == top or _is_document(os.path.basename(location))
                if stat.S_ISLNK(status.st_mode):
                    if is_document or os.path.isdir(location):
                        problems.append(f"skipped {name}: it is a link, which is not followed")
                elif stat.S_ISDIR(status.st_mode) and location not in barred:
                    prefix = "" if name == "." else f"{name}/"
                    waiting += [
                        (prefix + entry, os.path.join(location, entry))
                        for entry in sorted(os.listdir(location), reverse=True)
                        if not entry.startswith(".") and entry not in _OTHER_PEOPLES
                    ]
                elif stat.S_ISREG(status.st_mode) and is_document:
                    if len(files) == MAX_FILES:
                        problems.append(f"skipped all from {name} on: over {MAX_FILES:,} files")
                        break
                    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
                    files.setdefault(location, File(storable(name), location, stamp))
            except OSError as error:
                problems.append(f"skipped {name}: {error.strerror}")
    return list({file.name: file for file in files.values()}.values()), problems


def _is_document(name: str) -> bool:
    suffix = os.path.splitext(name)[1]
    return suffix.lower() in formats.READERS if suffix else name.isupper()  # Such as README.


async def read_each(
    files: list[File], keep: Callable[[File, list[formats.Part] | str], Awaitable[None]]
) -> None:
    """Give `keep` each file's parts, or the reason why it has none.

    A reader that hangs or dies is replaced. Raises `BackendError` if none can be started.
    """
    waiting = files[::-1]
    while waiting:
        async with open_program(
            _READER,
            env=allowed_environment(os.environ, ["PYTHON*"]),
            label="the reader of documents",
            max_output_bytes=_ANSWER_BYTES,
        ) as reader:
            if not (line := await reader.receive_line()):
                raise BackendError("program-failed", "the reader of documents did not start")
            while waiting and line:
                file, line = waiting.pop(), b""
                with trio.move_on_after(READ_SECONDS) as patience, suppress(BackendError):
                    await reader.send(json.dumps(file.location).encode() + b"\n")
                    line = await reader.receive_line()
                if line.endswith(b"\n"):
                    await keep(file, await trio.to_thread.run_sync(json.loads, line))
                else:
                    line, slow = b"", f"reading it took more than {READ_SECONDS:g} seconds"
                    await keep(file, slow if patience.cancelled_caught else "its parser crashed")
