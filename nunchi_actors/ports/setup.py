"""How a configuration table becomes a back end or a transport.

Each kind's descriptor (see `kinds`) names a frozen attrs class whose fields are the table's keys.
Importing it and calling `build` are cheap: no network, no subprocess, no heavy import. The loader
resolves fields of type `Path` against the file, and takes the keys that every kind shares (the
attention policy, `timeout_seconds`) before the class sees the table.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

import trio
from attrs import field, frozen

from nunchi_actors.errors import ConfigError

from .agent import Agent
from .transports import Transport

Built_co = TypeVar("Built_co", covariant=True)


@frozen(kw_only=True)
class Setup:
    """What every kind may need from the process around it."""

    state_directory: Path
    base_directory: Path  # Where relative paths start, and where commands run.
    environ: Mapping[str, str] = field(repr=False)
    # Every variable that the configuration names in a key ending in `_env`, by who owns it.
    transport_secrets: frozenset[str] = frozenset()
    model_secrets: frozenset[str] = frozenset()
    # The configuration, profiles and policies, which a confined program must not see.
    private_files: frozenset[Path] = frozenset()
    # Shared by all agent subprocesses, first come first served.
    process_slots: trio.CapacityLimiter = field(factory=lambda: trio.CapacityLimiter(8))

    def secret(self, variable: str) -> str:
        """Return an environment variable's value. Raises `ConfigError` if it is not set."""
        if value := self.environ.get(variable, "").strip():
            return value
        raise ConfigError(f"the environment variable {variable} is not set; export it first")


@frozen
class Finding:
    """One line that `doctor` prints: what was checked, how it went, and the fix."""

    status: Literal["ok", "warning", "failed"]
    subject: str
    detail: str
    remedy: str = ""


class BackendSettings(Protocol[Built_co]):
    def build(self, setup: Setup, agent_id: str) -> Built_co:
        """The back end. Raises `ConfigError`, for instance when its key is not set."""


class TransportSettings(Protocol):
    def share_key(self) -> object:
        """Agents whose settings give equal keys share one transport."""

    @classmethod
    def build(cls, setup: Setup, seats: Sequence[tuple[Agent, Any]]) -> Transport:
        """One transport for these agents, each with its own settings."""


@runtime_checkable
class Probed(Protocol):
    """Settings that add fields to `probe`. It contacts no platform and needs no secret."""

    async def probe(self, setup: Setup, agent_id: str) -> Mapping[str, Any]: ...


@runtime_checkable
class Checked(Protocol):
    """Settings with checks of their own, for `doctor`."""

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]: ...
