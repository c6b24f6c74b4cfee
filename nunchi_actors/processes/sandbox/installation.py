"""Finding the files that a program needs beyond the system's own, so that most just run."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_MAX_INTERPRETERS = 4  # As many as the kernel follows.


def locate(name: str, env: Mapping[str, str], cwd: Path) -> Path | None:
    if os.sep in name:
        return cwd / name if os.path.isfile(cwd / name) else None
    found = shutil.which(name, path=env.get("PATH", os.defpath))
    return Path(found).absolute() if found else None


def script_of(program: Path, arguments: Sequence[str], cwd: Path) -> Path | None:
    """The `agent.py` of `python agent.py`. A script's own arguments name nothing for us."""
    first = next((argument for argument in arguments if not argument.startswith("-")), None)
    is_file = first is not None and os.path.isfile(cwd / first)
    is_interpreter = program.parent.name == "shims" or not _shebang(program)
    return cwd / first if first and is_file and is_interpreter else None


def files_of(
    program: Path, env: Mapping[str, str], depth: int = _MAX_INTERPRETERS
) -> Iterator[Path]:
    """The program, the tree that it was installed with, and the same for its interpreter."""
    yield program
    for path in {program, Path(os.path.realpath(program))}:
        yield from _tree_of(path)
    words = _shebang(program) if depth else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    if words and (interpreter := locate(words[0], env, program.parent)):
        yield from files_of(interpreter, env, depth - 1)


def _tree_of(path: Path) -> Iterator[Path]:
    prefix = path.parent.parent
    if packages := [parent for parent in path.parents if parent.name == "node_modules"]:
        yield packages[-1]
    elif path.parent.name == "shims":  # pyenv, asdf and their like.
        yield prefix
    elif path.parent.name == "bin":
        yield from (prefix / name for name in ("lib", "lib64", "pyvenv.cfg"))


def _shebang(program: Path) -> list[str]:
    with suppress(OSError), program.open("rb") as file:
        if (line := file.readline(256)).startswith(b"#!"):
            return os.fsdecode(line[2:]).split()
    return []
