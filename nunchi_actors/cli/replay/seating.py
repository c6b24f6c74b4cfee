"""Turns `replay`'s options into who sits where in the log, with which attention."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast, get_args

import typer
from attrs import evolve, frozen

from nunchi_actors.cli.agent_options import AgentOptions
from nunchi_actors.config import AgentConfig, Config, build_attention
from nunchi_actors.contract import Message
from nunchi_actors.errors import NunchiError
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.evaluation.replay.judging import ReplayJudge
from nunchi_actors.evaluation.replay.moments import (
    REGULAR_RESPONSES,
    ReplaySeat,
    Viewer,
    regulars,
    seat_named,
)
from nunchi_actors.models.local import LocalSettings
from nunchi_actors.ports import Listen
from nunchi_actors.rules.keys import nearest

_GATE_OPTIONS = {"threshold": "--threshold", "topics": "--topic", "strict": "--strict"}


@frozen
class Judges:
    """The agents that a replay tries, and the attention built for each."""

    config: Config  # With these agents too, so that it names every secret in use.
    agents: Sequence[AgentConfig]
    by_agent: Mapping[str, ReplayJudge]


def choose_judges(
    config: Config,
    agent_id: str | None,
    options: AgentOptions,
    gate: Mapping[str, Any],
    listen: str | None,
) -> Judges:
    """Build each agent's own attention, or what the options put in its place."""
    agents = [agent for agent in config.agents if agent_id in (None, agent.id)]
    if not agents:
        known = ", ".join(agent.id for agent in config.agents)
        raise typer.BadParameter(f"the configured agents are {known}", param_hint="--agent")
    if config.path is None:  # The built-in agent is strict only for its small model's sake.
        agents = [_with_gate_key(agent, "strict", False) for agent in agents]
    if options.attention is not None:
        agents = [_with_attention(agent, options) for agent in agents]
    elif options.base_url or options.api_key_env:
        option = "--base-url" if options.base_url else "--api-key-env"
        raise typer.BadParameter("it needs --attention openai:NAME", param_hint=option)
    for key, value in gate.items():
        if value is not None:
            agents = [_with_gate_key(agent, key, value) for agent in agents]
    config = evolve(config, agents=(*config.agents, *agents))
    by_agent = {
        a.id: ReplayJudge(
            build_attention(a, config, os.environ), a.attention_policy, _mode(a, listen)
        )
        for a in agents
    }
    return Judges(config, agents, by_agent)


def _with_attention(agent: AgentConfig, options: AgentOptions) -> AgentConfig:
    """Apply --attention. A bare kind that the agent already has keeps its configured keys."""
    is_bare = not (options.base_url or options.api_key_env)
    if is_bare and agent.attention and agent.attention.kind == options.attention:
        return agent
    (described,) = options.config().agents
    return evolve(agent, attention=described.attention, local_gate=None)


def _with_gate_key(agent: AgentConfig, key: str, value: Any) -> AgentConfig:
    """Set one key of the local gate. For a model, that puts the gate in front of it."""
    option = _GATE_OPTIONS[key]
    if key == "threshold":
        with suppress(ValueError):
            value = float(value)
        if agent.attention:
            agent = _with_gate_key(agent, "strict", False)  # A strict gate has no threshold.
    is_local = agent.attention is not None and agent.attention.descriptor.is_gate
    configured = agent.attention.settings if agent.attention and is_local else agent.local_gate
    try:
        settings = evolve(configured or LocalSettings(), **{key: value})
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
    if agent.attention is None:
        raise typer.BadParameter("attention is off, so it has no use", param_hint=option)
    if is_local:
        return evolve(agent, attention=evolve(agent.attention, settings=settings))
    return evolve(agent, local_gate=settings)


def _mode(agent: AgentConfig, chosen: str | None) -> Listen:
    mode: Any = agent.listen if chosen is None else chosen
    if mode not in get_args(Listen):
        raise typer.BadParameter(
            "it must be addressed, conversations or all", param_hint="--listen"
        )
    return cast(Listen, mode)


@frozen
class Seating:
    """The seats of a replay, with the attention and settings that go with each."""

    judges: dict[ReplaySeat, ReplayJudge]
    viewers: dict[ReplaySeat, Viewer]
    labels: dict[ReplaySeat, str]  # What the summary calls each seat's judge.
    newcomers: dict[ReplaySeat, str]  # A note on each seat that has no lines in the log.
    is_pooled: bool


def seat_agents(
    log: Log, judges: Judges, names: Sequence[str] | None, *, as_regulars: bool
) -> Seating:
    """Seat the agents in the places of the named people, or of the log's regulars."""
    if as_regulars:
        seated = dict.fromkeys(regulars(log), judges.agents[0])
        if not seated:
            least = REGULAR_RESPONSES
            raise NunchiError(f"nobody in this log has {least} linked replies in a room; use --as")
    else:
        names = names or [agent.id for agent in judges.agents]
        seated = dict(_seat(log, judges, name) for name in dict.fromkeys(names))
    return Seating(
        {seat: judges.by_agent[agent.id] for seat, agent in seated.items()},
        {seat: _viewer(agent) for seat, agent in seated.items()},
        {seat: _label(agent, judges.by_agent[agent.id].listen) for seat, agent in seated.items()},
        dict(_newcomers(log, seated)),
        is_pooled=as_regulars,
    )


def choose_messages(
    log: Log, rooms: Sequence[str] | None, last: int | None
) -> Callable[[ReplaySeat, str, Message], bool]:
    """Return the test of whether a message is judged. The others are still context."""
    chosen = {room for name in rooms or () for room in _rooms_called(log, name)} or log.places
    if last is None:
        return lambda seat, room, message: room in chosen
    keys = set([key for key in log.oldest_first() if key[0] in chosen][-last:])
    return lambda seat, room, message: (room, message.id) in keys


def _rooms_called(log: Log, name: str) -> list[str]:
    spellings = {name, name.removeprefix("#")}
    if found := [id for id, place in log.places.items() if spellings & {id, place.name}]:
        return found
    known = [place.name or place.id for place in log.places.values()]
    listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
    raise typer.BadParameter(f"the log has no {name!r}, but {listed}", param_hint="--room")


def _seat(log: Log, judges: Judges, name: str) -> tuple[ReplaySeat, AgentConfig]:
    """Seat a name with the configured agent that has it, or else with the first agent."""
    folded, agent, aliases = name.casefold(), judges.agents[0], list[str]()
    for other in judges.agents:
        if folded in map(str.casefold, (other.id, *other.names)):
            agent, aliases = other, [*other.names, other.id]
            break
    seat = seat_named(log, name, aliases, actor_id=agent.actor_id if aliases else None)
    return seat, agent


def _newcomers(log: Log, seated: Iterable[ReplaySeat]) -> Iterator[tuple[ReplaySeat, str]]:
    """Note each seat with no lines. It may be a mistyped name, or an agent yet to join."""
    authors = {message.author_id for _, message in log.messages()}
    for seat in seated:
        if seat.identity.actor_id not in authors:
            name = seat.name
            guess = nearest(name, [known for names in log.names.values() for known in names])
            is_other = guess and guess.casefold() != name.casefold()
            hint = f" Did you mean --as {guess}?" if is_other else ""
            yield seat, f"{name} wrote nothing in this log, and sits in it as a newcomer.{hint}"


def _viewer(agent: AgentConfig) -> Viewer:
    return Viewer(agent.limits, agent.instructions, bool(agent.manners and agent.manners.facts))


def _label(agent: AgentConfig, listen: Listen) -> str:
    if agent.attention is None:
        parts = ["off"]
    elif agent.attention.descriptor.is_gate:
        gate = agent.attention.settings
        level = "strict" if gate.strict else str(gate.threshold)
        parts = ["local", "" if level == "default" else level, "topics" if gate.topics else ""]
    else:
        parts = ["local, then " * bool(agent.local_gate) + agent.attention.label]
    return ", ".join(filter(None, [*parts, "" if listen == "all" else f"listen {listen}"]))
