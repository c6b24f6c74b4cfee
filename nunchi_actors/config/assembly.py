"""Builds the agents and transports that a `Config` describes. This is where secrets are read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import attrs
import trio

from nunchi_actors.capabilities.fetching import Fetcher
from nunchi_actors.capabilities.settings import AttachmentSettings, attachment_reader
from nunchi_actors.errors import ConfigError, describe
from nunchi_actors.ports import Agent, Attention, Setup, Transport

from .files import check_pin_if_readable
from .parsed import AgentConfig, Choice, Config


@attrs.frozen
class Assembly:
    """The built agents and transports, ready for a runtime."""

    setup: Setup
    agents: tuple[Agent, ...]
    transports: tuple[Transport, ...]


def setup_for(config: Config, environ: Mapping[str, str]) -> Setup:
    """Return what the configuration's kinds are given to build with."""

    def variables(choices: Iterable[Choice[Any]]) -> frozenset[str]:
        return frozenset(name for choice in choices for name in choice.secret_variables(environ))

    transport_secrets = variables(agent.transport for agent in config.agents)
    return Setup(
        state_directory=config.state_directory,
        base_directory=config.base_directory,
        environ=environ,
        transport_secrets=transport_secrets | config.other_transport_secrets,
        model_secrets=variables(choice for agent in config.agents for choice in agent.backends),
        private_files=config.files,
        process_slots=trio.CapacityLimiter(config.max_agent_processes),
    )


def assemble(config: Config, environ: Mapping[str, str]) -> Assembly:
    """Build every part. Raises one `ConfigError` with every problem, such as each unset secret."""
    setup = setup_for(config, environ)
    problems = stale_policy_pins(config)
    fetcher = config.attachments.build()  # One memory budget for the whole process.
    agents = [_agent(agent, setup, fetcher, problems) for agent in config.agents]
    sharing: dict[object, list[tuple[Agent, Choice[Any]]]] = defaultdict(list)
    for agent, described in zip(agents, config.agents, strict=True):
        choice = described.transport
        with _noting(choice, problems):
            sharing[choice.kind, choice.settings.share_key()].append((agent, choice))
    transports = []
    for seats in sharing.values():
        first = seats[0][1]
        with _noting(first, problems):
            first.descriptor.check_installed()
            pairs = [(agent, choice.settings) for agent, choice in seats]
            transports.append(_built(first.settings.build(setup, pairs), "run", "name", "agents"))
    if problems:
        raise ConfigError(*problems)
    return Assembly(setup, tuple(agents), tuple(transports))


def stale_policy_pins(config: Config) -> list[str]:
    """Return a problem for each policy that differs from its pin.

    This is not part of loading: `why` and `verify` are needed most just after a policy has changed.
    """
    problems: list[str] = []
    for choice in (agent.authorization for agent in config.agents):
        if choice and choice.settings.policy_sha256:
            with _noting(attrs.evolve(choice, where=f"{choice.where}.policy_sha256"), problems):
                check_pin_if_readable(choice.settings.policy_path, choice.settings.policy_sha256)
    return problems


def build_agent(agent: AgentConfig, setup: Setup) -> Agent:
    """Build one agent with its back ends, for a caller that brings its own room."""
    problems: list[str] = []
    built = _agent(agent, setup, AttachmentSettings().build(), problems)
    if problems:
        raise ConfigError(*problems)
    return built


def build_attention(agent: AgentConfig, setup: Setup) -> Attention | None:
    """Build an agent's attention alone, which needs none of its participant's secrets."""
    problems: list[str] = []
    built = _attention(agent, setup, problems)
    if problems:
        raise ConfigError(*problems)
    return built


def _backend(choice: Choice[Any], agent: AgentConfig, setup: Setup, problems: list[str]) -> Any:
    with _noting(choice, problems):
        choice.descriptor.check_installed()
        return _built(choice.settings.build(setup, agent.id), "__call__")
    return _unbuilt


def _built(part: Any, *members: str) -> Any:
    if missing := [member for member in members if not hasattr(part, member)]:
        raise TypeError(f"`build` returned a {type(part).__name__}, which has no {missing[0]}")
    return part


def _attention(agent: AgentConfig, setup: Setup, problems: list[str]) -> Attention | None:
    if agent.attention is None:
        return None
    judge: Attention = _backend(agent.attention, agent, setup, problems)
    return agent.local_gate.before(judge) if agent.local_gate else judge


def _agent(agent: AgentConfig, setup: Setup, fetcher: Fetcher, problems: list[str]) -> Agent:
    authorization = None
    if agent.authorization:
        with _noting(agent.authorization, problems):
            authorization = agent.authorization.settings.build(setup, agent.id, fetcher)
            forbidden = agent.participant.forbidden_approvers
            authorization = attrs.evolve(authorization, forbidden_approvers=forbidden)
    return Agent(
        id=agent.id,
        names=agent.names,
        instructions=agent.instructions,
        listen=agent.listen,
        role=agent.role,
        description=agent.description,
        actor_id=agent.actor_id,
        attention=_attention(agent, setup, problems),
        attention_policy=agent.attention_policy,
        participant=_backend(agent.participant, agent, setup, problems),
        participant_timeout_seconds=agent.participant_timeout_seconds,
        limits=agent.limits,
        manners=agent.manners,
        authorization=authorization,
        read_attachments=attachment_reader(agent.read_attachments, fetcher),
    )


async def _unbuilt(_: object) -> None:
    """Holds a failed back end's place, so that the transport's problems are found too."""
    raise AssertionError("an agent with problems is never run")


@contextmanager
def _noting(choice: Choice[Any], problems: list[str]) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        problems.extend(f"{choice.where}: {problem}" for problem in error.problems)
    except (Exception, SystemExit) as error:
        if (module := type(choice.settings).__module__).startswith("nunchi_actors."):
            raise  # Our own bug, for which the command prints a traceback.
        problems.append(f"{choice.where}: {module} could not build it: {describe(error)}")
