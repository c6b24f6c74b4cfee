"""Reading chat logs. The format is told by the content, never by the file's name."""

from .detection import read_log
from .log import Log, LogError, Record

__all__ = ["Log", "LogError", "Record", "read_log"]
