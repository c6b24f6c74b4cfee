"""A configuration that has been read and checked, but not yet built."""

from pathlib import Path
from typing import Any

from attrs import field, frozen

from nunchi_actors.ports import AttentionPolicy, Limits, Manners


@frozen
class NoSettings:
    """The keys of a kind that has none."""


@frozen
class Choice:
    """A table with a `kind`: its other keys, as that kind's class, and its key path."""

    kind: str
    settings: Any
    where: str

    @property
    def label(self) -> str:
        model = getattr(self.settings, "model", None)
        return f"{self.kind}:{model}" if model else self.kind


@frozen(kw_only=True)
class AgentConfig:
    id: str
    names: tuple[str, ...]
    instructions: str = field(repr=False)
    role: str | None
    description: str | None
    actor_id: str | None
    transport: Choice
    attention: Choice | None  # None is the V2 bypass.
    attention_policy: AttentionPolicy
    participant: Choice
    participant_timeout_seconds: float
    limits: Limits
    manners: Manners | None

    @property
    def backends(self) -> tuple[Choice, ...]:
        return (self.attention, self.participant) if self.attention else (self.participant,)

    @property
    def choices(self) -> tuple[Choice, ...]:
        return (self.transport, *self.backends)


@frozen(kw_only=True)
class Config:
    path: Path | None  # None if it came from the command line's options.
    sha256: str | None = None
    base_directory: Path
    state_directory: Path
    retention_days: float
    max_agent_processes: int
    agents: tuple[AgentConfig, ...]
    notices: tuple[str, ...] = ()  # What a run should tell the operator once.
