"""The state directory: its permissions, its lock, and refusing a file that is not ours."""

import fcntl
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from nunchi_actors.errors import JournalError

from .schema import APPLICATION_ID, MIGRATIONS

logger = logging.getLogger(__name__)

JOURNAL_NAME = "journal.db"
_LOCK_NAME = "journal.lock"
_LOCK_ATTEMPTS = 10  # A reader holds the lock for an instant, to learn whether anyone runs.
_CHECKED_WHOLE_BYTES = 16 * 1024 * 1024  # Start-up must not grow with the journal.


def prepare_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if directory.stat().st_mode & 0o077:
        if any(directory.iterdir()):  # It may be somebody's project folder: not ours to change.
            logger.warning("others can list the state directory %s; chmod it to 700", directory)
        else:
            directory.chmod(0o700)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory / _LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        for _ in range(_LOCK_ATTEMPTS):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                break
            time.sleep(0.02)
        else:
            raise JournalError(
                f"the state directory {directory} is locked: another runtime is using it. "
                "Stop that one, or choose another state_directory"
            )
        yield
    finally:
        os.close(descriptor)


def is_in_use(directory: Path) -> bool:
    try:
        with open(directory / _LOCK_NAME, "rb") as lock:
            return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None)


def stored_version(path: Path) -> int:
    """The file's format, or 0 if there is none yet. Raises for a file that must not be touched."""
    if not path.exists() or path.stat().st_size == 0:
        return 0
    try:
        with closing(connect_read_only(path)) as database:
            version: int = database.execute("PRAGMA user_version").fetchone()[0]
            owner = database.execute("PRAGMA application_id").fetchone()[0]
            tables = database.execute("SELECT count(*) FROM sqlite_schema").fetchone()[0]
            if path.stat().st_size <= _CHECKED_WHOLE_BYTES:
                verdict = database.execute("PRAGMA quick_check(1)").fetchone()[0]
                if verdict != "ok":
                    raise sqlite3.DatabaseError(" ".join(verdict.split()))
    except sqlite3.OperationalError as error:
        raise JournalError(f"cannot open the journal {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise JournalError(
            f"the journal {path} is damaged ({error}). It was left untouched: "
            "restore it from a backup, or move it away to start afresh"
        ) from None
    if version > len(MIGRATIONS):
        raise JournalError(
            f"the journal {path} has format {version}, newer than this release's "
            f"{len(MIGRATIONS)}. It was left untouched: upgrade nunchi-trio"
        )
    if tables and (owner != APPLICATION_ID or version < 1):
        raise JournalError(f"{path} is not a nunchi-trio journal. It was left untouched")
    return version
