"""Process 1 of the sandbox: `init.py LIFELINE_FD PORT PROGRAM [ARGUMENT ...]`. A script.

It opens the proxy's port inside the network namespace and hands that socket to the runtime, which
accepts on it from outside. Then it runs the program until that ends or the lifeline closes. When
process 1 exits, the kernel kills all others in its namespace.

bubblewrap's --die-with-parent cannot replace the lifeline. It fires when the parent *thread* ends,
and trio starts programs from worker threads, which end after ten idle seconds.
"""

import ctypes
import errno
import os
import signal
import socket
import struct
import sys
import threading

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 4, 22, 2

# The audit architecture, and the numbers of `socket` and `socketpair`.
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}
_IO_URING_SETUP = 425
_FIRST_X32_CALL = 0x40000000


def main(lifeline_fd: str, port: str, *argv: str) -> None:
    # The program cannot signal process 1. After this it cannot trace it either.
    _prctl(_PR_SET_DUMPABLE, 0, None)
    _refuse_other_sockets()
    if not os.path.exists("/etc/hosts"):
        with open("/etc/hosts", "w") as hosts:
            hosts.write("127.0.0.1 localhost\n::1 localhost\n")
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


def _refuse_other_sockets() -> None:
    """A network namespace does not cover Unix sockets in the file system, nor VM sockets."""
    if (machine := os.uname().machine) not in _MACHINES:
        sys.exit(f"the sandbox has no socket filter for {machine}")
    architecture, socket_call, socketpair_call = _MACHINES[machine]
    load, mask, if_equal, if_at_least, give = 0x20, 0x54, 0x15, 0x35, 0x06
    allow, refuse = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x50000 | errno.EPERM)

    def only(*values: int) -> list[tuple[int, int, int, int]]:
        return [*(step for v in values for step in ((if_equal, 0, 1, v), allow)), refuse]

    family = [(load, 0, 0, 16), *only(socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)]
    # One of a datagram pair could still send to any path.
    pair = [(load, 0, 0, 24), (mask, 0, 0, 0xF), *only(socket.SOCK_STREAM, socket.SOCK_SEQPACKET)]
    steps = [  # Classic BPF: the operation, steps to skip if true and if false, and the operand.
        *((load, 0, 0, 4), (if_equal, 1, 0, architecture), refuse),
        *((load, 0, 0, 0), (if_at_least, 0, 1, _FIRST_X32_CALL), refuse),
        *((if_equal, 0, 1, _IO_URING_SETUP), refuse),  # A ring can make sockets too.
        *((if_equal, 0, len(family), socket_call), *family),
        *((if_equal, 0, len(pair), socketpair_call), *pair),
        allow,
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, program)


def _prctl(option: int, value: int, data: bytes | None) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), data, None, None):
        sys.exit(f"the sandbox could not be sealed: {os.strerror(ctypes.get_errno())}")


def _exit_with(lifeline: socket.socket) -> None:
    try:
        lifeline.recv(1)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
