"""A configuration that has been read and checked, but not yet built."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import asdict, field, frozen

from nunchi_actors.capabilities.settings import AttachmentSettings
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

    @property
    def forbidden_approvers(self) -> Mapping[str, str]:
        """Approvers whom this participant could pass for, each with the reason."""
        return getattr(self.settings, "forbidden_approvers", {})

    def secret_variables(self, environ: Mapping[str, str]) -> frozenset[str]:
        """Those named in keys that end in `_env`, and a provider's usual one if it is in use."""
        keys = asdict(self.settings, recurse=False)
        named = [value for key, value in keys.items() if key.endswith("_env")]
        if hasattr(self.settings, "key_variable"):
            named.append(self.settings.key_variable(environ))
        return frozenset(variable for variable in named if isinstance(variable, str))


@frozen(kw_only=True)
class AgentConfig:
    id: str
    names: tuple[str, ...]
    instructions: str = field(repr=False)
    role: str | None
    description: str | None
    actor_id: str | None
    profile_path: Path | None = None
    transport: Choice
    attention: Choice | None  # None is the V2 bypass.
    local_gate: Any = None  # The settings of the gate that stands before the attention model.
    attention_policy: AttentionPolicy
    participant: Choice
    participant_timeout_seconds: float
    limits: Limits
    manners: Manners | None
    authorization: Choice | None = None
    read_attachments: bool | Literal["text"] = False

    @property
    def backends(self) -> tuple[Choice, ...]:
        return (self.attention, self.participant) if self.attention else (self.participant,)

    @property
    def choices(self) -> tuple[Choice, ...]:
        return (self.transport, *self.backends, *filter(None, [self.authorization]))


@frozen(kw_only=True)
class Config:
    path: Path | None  # None if it came from the command line's options.
    sha256: str | None = None
    base_directory: Path
    state_directory: Path
    retention_days: float
    max_agent_processes: int
    attachments: AttachmentSettings
    agents: tuple[AgentConfig, ...]
    other_transport_secrets: frozenset[str] = frozenset()  # Variables to keep from programs.
    notices: tuple[str, ...] = ()  # What a run should tell the operator once.

    @property
    def files(self) -> frozenset[Path]:
        """The file itself, and the profiles and policies that it names."""
        policies = (a.authorization.settings.policy_path for a in self.agents if a.authorization)
        profiles = (agent.profile_path for agent in self.agents)
        return frozenset(filter(None, (self.path, *profiles, *policies)))
