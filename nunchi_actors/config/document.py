"""From a whole document, as `tomllib` gives it, to a `Config`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from nunchi_actors.capabilities.settings import AttachmentSettings
from nunchi_actors.errors import ConfigError
from nunchi_actors.ports.validators import at_least, positive

from . import kinds
from .agents import read_agent
from .parsed import AgentConfig, Config
from .tables import Table


@frozen(kw_only=True)
class _Process:
    state_directory: Path | None = None
    retention_days: float = field(default=30, validator=positive)
    max_agent_processes: int = field(default=8, validator=at_least(1))
    attachments: AttachmentSettings = field(factory=AttachmentSettings)


def default_state_directory() -> Path:
    from platformdirs import user_state_path

    return user_state_path("nunchi-trio")


def from_document(document: Mapping[str, Any], base_directory: Path) -> Config:
    """Relative paths start at `base_directory`. Raises one `ConfigError` with every problem."""
    problems: list[str] = []
    root = Table(document, "", base_directory, problems)
    process = root.build(_Process)
    tables = _agent_tables(root)
    root.finish()
    agents = [agent for table in tables if (agent := read_agent(table))]
    _check_ids(tables)
    _check_streams(agents, problems)
    if problems or not process:
        raise ConfigError(*dict.fromkeys(problems))
    return Config(
        path=None,
        base_directory=base_directory,
        state_directory=process.state_directory or default_state_directory(),
        retention_days=process.retention_days,
        max_agent_processes=process.max_agent_processes,
        attachments=process.attachments,
        agents=tuple(agents),
    )


def _agent_tables(root: Table) -> list[Table]:
    agents = root.take("agents", default=[])
    if not isinstance(agents, list) or not all(isinstance(agent, dict) for agent in agents):
        root.problem("agents", "must be a list of tables; start each agent with [[agents]]")
        return []
    if not agents:
        root.problem("agents", "is missing; add an [[agents]] table with an id")
    return [root.inner(agent, f"agents[{index}]") for index, agent in enumerate(agents)]


def _check_ids(tables: Sequence[Table]) -> None:
    first_with: dict[str, Table] = {}
    for table in tables:
        agent_id = table.take("id", str)
        if agent_id and (first := first_with.setdefault(agent_id, table)) is not table:
            table.problem("id", f"{agent_id!r} is already the id of {first.where}")


def _check_streams(agents: Sequence[AgentConfig], problems: list[str]) -> None:
    users = [a.transport for a in agents if a.transport.kind in kinds.USE_STANDARD_STREAMS]
    problems.extend(
        f'{user.where}.kind: "{user.kind}" cannot share standard input with'
        f' the "{users[0].kind}" of {users[0].where}; use one kind for both'
        for user in users
        if user.kind != users[0].kind
    )
