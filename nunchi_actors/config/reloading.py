"""Applies a changed configuration file to a running runtime: all of it that can be, or none."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import trio
from attrs import evolve, fields

from nunchi_actors.errors import ConfigError, NunchiError, describe
from nunchi_actors.runtime import Runtime

from .assembly import Builder, stale_policy_pins
from .loader import load
from .parsed import AgentConfig, Config

logger = logging.getLogger(__name__)

_STARTING_SECONDS = 100
_PROCESS_KEYS = ("state_directory", "retention_days", "max_agent_processes", "attachments")
# The keys of the file, where a field has another name.
_KEYS = {
    "local_gate": "attention",
    "attention_policy": "attention",
    "participant_timeout_seconds": "participant",
    "profile_path": "profile",
    "instructions_path": "instructions_file",
}


class Reloader:
    """Holds the configuration that is in force. `on_load` sees each new one before it is built."""

    def __init__(
        self,
        runtime: Runtime,
        config: Config,
        builder: Builder | None,
        environ: Mapping[str, str],
        on_load: Callable[[Config], None] = lambda _: None,
    ) -> None:
        self._runtime = runtime
        self._config = config
        self._builder = builder
        self._environ = environ
        self._on_load = on_load
        self._reloading = trio.Lock()

    async def __call__(self) -> dict[str, list[str]]:
        """Return what `changed`, what `needs_restart`, and the `problems` that changed nothing."""
        async with self._reloading:
            try:
                changed, needs_restart = await self._reload()
            except ConfigError as error:
                logger.warning("the configuration was not reloaded: %s", "; ".join(error.problems))
                return {"changed": [], "needs_restart": [], "problems": list(error.problems)}
        logger.info("reloaded: %s", "; ".join(changed) or "nothing has changed")
        if needs_restart:
            logger.warning("only a restart will change: %s", "; ".join(needs_restart))
        return {"changed": changed, "needs_restart": needs_restart, "problems": []}

    async def _reload(self) -> tuple[list[str], list[str]]:
        old = self._config
        if old.path is None:
            raise ConfigError("this process was started without a file, so there is none to reload")
        pin = old.sha256 if old.is_pinned else None
        read = await trio.to_thread.run_sync(load, old.path, pin, self._environ)
        if problems := stale_policy_pins(read):
            raise ConfigError(*problems)
        new, needs_restart = _applicable(old, read)
        self._on_load(new)
        builder = Builder(new, self._environ, self._builder)
        agents = [builder.agent(agent) for agent in new.agents]
        builder.raise_problems()
        try:
            with trio.fail_after(_STARTING_SECONDS):
                await self._runtime.replace_agents(*agents)
        except (NunchiError, trio.TooSlowError) as error:
            raise ConfigError(f"a new part could not start: {describe(error)}") from None
        self._config, self._builder = new, builder
        return list(_changes(old, new)), needs_restart


def _applicable(old: Config, read: Config) -> tuple[Config, list[str]]:
    """Return the new configuration, less the changes that need a restart, and a list of those."""
    kept: dict[str, Any] = {key: getattr(old, key) for key in _PROCESS_KEYS}
    needs_restart = [key for key, value in kept.items() if getattr(read, key) != value]
    by_id, agents = {agent.id: agent for agent in read.agents}, []
    for agent in old.agents:
        if (new := by_id.pop(agent.id, None)) is None:
            needs_restart.append(f"{agent.id}: removing the agent")
            new = agent
        keys = ["transport", "actor_id"]
        if any(each.participant.descriptor.waits_for_harness for each in (agent, new)):
            keys.append("participant")
        differing = [key for key in keys if getattr(new, key) != getattr(agent, key)]
        needs_restart += [f"{agent.id}: {key}" for key in differing]
        agents.append(evolve(new, **{key: getattr(agent, key) for key in differing}))
    needs_restart += [f"{agent_id}: adding the agent" for agent_id in by_id]
    secrets = old.other_transport_secrets | read.other_transport_secrets
    new_config = evolve(read, agents=tuple(agents), other_transport_secrets=secrets, **kept)
    return new_config, needs_restart


def _changes(old: Config, new: Config) -> Iterator[str]:
    if old.embedding_model != new.embedding_model:
        yield "embedding_model"
    names = [field.name for field in fields(AgentConfig) if field.eq]
    for before, after in zip(old.agents, new.agents, strict=True):
        keys = (_KEYS.get(n, n) for n in names if getattr(before, n) != getattr(after, n))
        if listed := ", ".join(dict.fromkeys(keys)):
            yield f"{after.id}: {listed}"
