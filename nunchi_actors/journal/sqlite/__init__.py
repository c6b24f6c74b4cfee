"""The journal in one SQLite file. All SQL is in this package, and none needs more than 3.34."""

from .files import JOURNAL_NAME, is_in_use, stored_version
from .queries import SqliteArchive, all_rows, open_archive
from .store import SqliteStore, keep_vectors

__all__ = [
    "JOURNAL_NAME",
    "SqliteArchive",
    "SqliteStore",
    "all_rows",
    "is_in_use",
    "keep_vectors",
    "open_archive",
    "stored_version",
]
