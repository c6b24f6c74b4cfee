"""Process 1 of the sandbox: `init.py LIFELINE_FD PORT PROGRAM [ARGUMENT ...]`. A script.

It opens the proxy's port inside the network namespace and hands that socket to the runtime, which
accepts on it from outside. Then it runs the program until that ends or the lifeline closes. When
process 1 exits, the kernel kills all others in its namespace.

bubblewrap's --die-with-parent cannot replace the lifeline. It fires when the parent *thread* ends,
and trio starts programs from worker threads, which end after ten idle seconds.
"""

import ctypes
import os
import signal
import socket
import sys
import threading

_PR_SET_DUMPABLE = 4


def main(lifeline_fd: str, port: str, *argv: str) -> None:
    # The program cannot signal process 1. After this it cannot trace it either.
    if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("the sandbox's first process could not protect itself")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    lifeline = socket.socket(fileno=int(lifeline_fd))
    lifeline.set_inheritable(False)
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        socket.send_fds(lifeline, [b"."], [listener.fileno()])
    threading.Thread(target=_exit_with, args=(lifeline,), daemon=True).start()

    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        program = os.posix_spawnp(
            argv[0], argv, os.environ, setsid=True, setsigdef=ignored_by_python
        )
    except OSError as error:
        sys.exit(f"{argv[0]}: {error.strerror} in the sandbox; add what it needs to `readable`")
    while (ended := os.wait())[0] != program:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def _exit_with(lifeline: socket.socket) -> None:
    try:
        lifeline.recv(1)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
