"""Writing results so that a failure leaves no half of one, and spoils no earlier one."""

import os
import tempfile
from pathlib import Path

from nunchi_actors.errors import NunchiError

_REPORT_SUFFIXES = (".htm", ".html", ".xml")
_REPORT_OPENINGS = (b"<!doctype html", b"<?xml")


def check_writable(path: Path) -> None:
    """Raise if a report cannot be written to the path, before any tokens are spent."""
    if path.is_dir():
        raise NunchiError(f"{path} is a folder; name a file")
    try:
        if path.is_file() and not _may_be_replaced(path):
            raise NunchiError(f"{path} exists and is not a report; name another file")
        if not _is_device(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise NunchiError(f"cannot write {path}: {error.strerror}") from None


def _may_be_replaced(path: Path) -> bool:
    """Whether the file is a report. A slip must not cost a configuration, a log or a journal."""
    if path.resolve().suffix.lower() in _REPORT_SUFFIXES:
        return True
    with path.open("rb") as file:
        opening = file.read(16)
    return not opening or opening.startswith(_REPORT_OPENINGS)


def write_whole(path: Path, text: str) -> None:
    """Write the text to a file that appears whole or not at all."""
    data = text.encode(errors="replace")
    if _is_device(path):
        path.write_bytes(data)
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _is_device(path: Path) -> bool:
    """Whether the path is something like /dev/stdout, which a rename would replace."""
    return path.is_symlink() or (path.exists() and not path.is_file())
