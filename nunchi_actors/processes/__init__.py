"""Other people's programs: each in a process group of its own, which never outlives the call."""

from .environment import PROXY_NAMES, allowed_environment, secret_values, without_secrets
from .launching import DIRECT, Launcher, Program, Wrapper
from .running import MAX_OUTPUT_BYTES, Completed, Running, open_program, run_program

__all__ = [
    "DIRECT",
    "MAX_OUTPUT_BYTES",
    "PROXY_NAMES",
    "Completed",
    "Launcher",
    "Program",
    "Running",
    "Wrapper",
    "allowed_environment",
    "open_program",
    "run_program",
    "secret_values",
    "without_secrets",
]
