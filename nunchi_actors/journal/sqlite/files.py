"""The state directory: its permissions, its lock, and whether its files are ours."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

from attrs import frozen

from nunchi_actors.errors import JournalError

from .schema import APPLICATION_ID, MIGRATIONS

logger = logging.getLogger(__name__)

JOURNAL_NAME = "journal.db"
_LOCK_NAME = "journal.lock"
_LOCK_SECONDS = 0.5  # A reader holds the lock for an instant, to learn whether anyone runs.
_CHECKED_WHOLE_BYTES = 16 * 1024 * 1024  # Start-up must not grow with the journal.


def prepare_directory(directory: Path) -> None:
    """Create the directory, or make an empty one private."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if directory.stat().st_mode & 0o077:
        if any(directory.iterdir()):  # It may be somebody's project folder: not ours to change.
            logger.warning("others can list the state directory %s; chmod it to 700", directory)
        else:
            directory.chmod(0o700)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keep other runtimes out, by holding an exclusive transaction on an empty database.

    SQLite's record lock ends with this process, where a forked child would keep an `flock`. It
    also holds against this process's other threads, which a bare record lock does not.
    """
    path = directory / _LOCK_NAME
    with ExitStack() as held:
        with _naming_the_lock(path):
            lock = sqlite3.connect(path, timeout=_LOCK_SECONDS, check_same_thread=False)
            held.callback(lock.close)
            path.chmod(0o600)
            is_taken = _is_busy(lock, "PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE")
        if is_taken:
            raise JournalError(
                f"the state directory {directory} is locked: another runtime is using it. "
                "Stop that one, or choose another state_directory"
            )
        yield


def is_in_use(directory: Path) -> bool:
    """Say whether a runtime holds the directory's lock."""
    if not (path := directory / _LOCK_NAME).exists():
        return False
    with _naming_the_lock(path), closing(connect_read_only(path)) as lock:
        return _is_busy(lock, "PRAGMA busy_timeout = 0; PRAGMA user_version")


def _is_busy(lock: sqlite3.Connection, script: str) -> bool:
    try:
        lock.executescript(script)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return True
        raise
    return False


@contextmanager
def _naming_the_lock(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise JournalError(
            f"cannot use the lock {path}: {error}. Check its directory's permissions and disk"
        ) from None
    except sqlite3.DatabaseError:
        raise JournalError(
            f"the lock {path} should be empty. Delete it while nothing runs there"
        ) from None


@frozen
class OpenFiles:
    """The files that a store has open, to tell whether their names still lead to them.

    A deleted file can still be written and locked, but it records nothing and keeps nobody out.
    """

    _opened: tuple[tuple[str, os.stat_result], ...] = ()

    @classmethod
    def of(cls, directory: Path) -> Self:
        """Note the journal's files as they are now. Being open, they keep their inodes."""
        journal = directory.absolute() / JOURNAL_NAME
        # SQLite puts its log beside the real file, if the journal is a symbolic link.
        beside = journal.resolve()
        paths = (journal, f"{beside}-wal", f"{beside}-shm", journal.with_name(_LOCK_NAME))
        return cls(tuple((str(path), os.stat(path)) for path in paths if os.path.exists(path)))

    def changed(self) -> list[str]:
        """Return the names that now lead nowhere, or to another file."""
        names = []
        for path, opened in self._opened:
            try:
                is_same = os.path.samestat(os.stat(path), opened)
            except (FileNotFoundError, NotADirectoryError):
                is_same = False
            except OSError:  # This says nothing of the file. If the disk fails, so will the write.
                continue
            if not is_same:
                names.append(os.path.basename(path))
        return names


def connect_read_only(path: Path) -> sqlite3.Connection:
    """Open a connection that can neither create the file nor change it."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def stored_version(path: Path) -> int:
    """Return the file's format, or 0 if it has none yet. Raises if it must not be touched."""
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
