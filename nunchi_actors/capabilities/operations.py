"""Reading the operations that name a file in the workspace."""

from collections.abc import Collection, Mapping
from typing import Any

from nunchi_actors.errors import TurnError
from nunchi_actors.rules.text import visible

RESOURCE_KIND = "workspace-file"
MAX_DEPTH = 32  # A write holds a descriptor for each folder.
MAX_NAME_BYTES = 255


def only_keys(operation: Mapping[str, Any], known: Collection[str]) -> None:
    """A key that we ignored, such as `append`, would mislead whoever approves the operation."""
    if unknown := sorted(operation.keys() - set(known)):
        raise TurnError(f"it has the key {unknown[0]!r}; the keys are {', '.join(known)}")


def string(operation: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := operation.get(key), str):
        raise TurnError(f"it needs {key}, as a string")
    return value


def leaves_the_root(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")


def plain_path(path: str) -> str:
    """The path's one spelling, so that `a//b` and `./a/b` cannot pass a rule against `a/b`.

    A path that leaves the root has no such spelling. It is returned as it is, and its write fails.
    """
    if leaves_the_root(path):
        return path
    if visible(path) != path:
        raise TurnError("the path has a control character")
    if path.rpartition("/")[2] in ("", "."):
        raise TurnError("the path does not end in a file's name")
    names = [name for name in path.split("/") if name not in ("", ".")]
    if len(names) > MAX_DEPTH:
        raise TurnError(f"the path is more than {MAX_DEPTH} levels deep")
    if any(len(name.encode()) > MAX_NAME_BYTES for name in names):
        raise TurnError(f"a name in the path is longer than {MAX_NAME_BYTES} bytes")
    return "/".join(names)
