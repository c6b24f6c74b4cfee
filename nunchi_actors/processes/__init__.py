"""Other people's programs: each in a process group of its own, which never outlives the call."""

from .environment import (
    PROXY_NAMES,
    allowed_environment,
    holds_token,
    secret_values,
    without_secrets,
)
from .running import DIRECT, Completed, Launcher, Running, Wrapper, open_program, run_program

__all__ = [
    "DIRECT",
    "PROXY_NAMES",
    "Completed",
    "Launcher",
    "Running",
    "Wrapper",
    "allowed_environment",
    "holds_token",
    "open_program",
    "run_program",
    "secret_values",
    "without_secrets",
]
