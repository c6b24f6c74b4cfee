"""Ending a process group when we are killed and cannot do it ourselves."""

from contextlib import AbstractAsyncContextManager

from .running import Running, open_program

# Nothing is ever written, so `read` returns only when the kernel closes our end of the pipe.
_SCRIPT = 'read -r line; kill -s KILL -- "-$1"'


def watchdog(group: int) -> AbstractAsyncContextManager[Running]:
    """If this process dies inside the block, even by SIGKILL, the group is killed."""
    return open_program(
        ["/bin/sh", "-c", _SCRIPT, "watchdog", str(group)], env={}, label="watchdog"
    )
