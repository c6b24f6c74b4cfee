"""From the options of `replay` to who sits where in the log, and what judges for them."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer
from attrs import evolve, frozen

from nunchi_actors.config import (
    AgentConfig,
    Config,
    build_attention,
    from_document,
    quick_document,
    setup_for,
)
from nunchi_actors.config.values import nearest
from nunchi_actors.contract import Message
from nunchi_actors.errors import NunchiError
from nunchi_actors.evaluation import seats
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.evaluation.moments import Viewer
from nunchi_actors.evaluation.replay import Judge
from nunchi_actors.evaluation.seats import Seat
from nunchi_actors.models.local import LocalSettings

from .options import find_config
from .output import complain
from .quick import Quick


@frozen
class Judging:
    """The configured agents, with the attention that the options ask for."""

    config: Config  # With these agents too, so that it names every secret in use.
    agents: Sequence[AgentConfig]
    judges: Mapping[str, Judge]  # By agent id.

    @classmethod
    def choose(
        cls,
        path: Path | None,
        pin: str | None,
        agent_id: str | None,
        attention: str | None,
        threshold: str | None,
        base_url: str | None,
        api_key_env: str | None,
    ) -> "Judging":
        config = find_config(path, pin)
        agents = [agent for agent in config.agents if agent_id in (None, agent.id)]
        if not agents:
            known = ", ".join(agent.id for agent in config.agents)
            raise typer.BadParameter(f"the configured agents are {known}", param_hint="--agent")
        if attention is None and (base_url or api_key_env):
            option = "--base-url" if base_url else "--api-key-env"
            raise typer.BadParameter("it needs --attention openai:NAME", param_hint=option)
        if attention is not None:
            quick = Quick(attention=attention, base_url=base_url, api_key_env=api_key_env)
            agents = [_with_attention(agent, quick) for agent in agents]
        if threshold is not None:
            agents = [_with_threshold(agent, threshold) for agent in agents]
        config = evolve(config, agents=(*config.agents, *agents))
        setup = setup_for(config, os.environ)
        judges = {a.id: Judge(build_attention(a, setup), a.attention_policy) for a in agents}
        return cls(config, agents, judges)


@frozen
class Seating:
    judges: dict[Seat, Judge]
    viewers: dict[Seat, Viewer]
    labels: dict[Seat, str]  # What the summary calls each seat's judge.
    is_pooled: bool


def seat_agents(
    log: Log, judging: Judging, names: Sequence[str] | None, *, regulars: bool
) -> Seating:
    if regulars:
        seated = dict.fromkeys(seats.regulars(log), judging.agents[0])
        if not seated:
            least = seats.REGULAR_RESPONSES
            raise NunchiError(f"nobody in this log has {least} linked replies in a room; use --as")
    else:
        names = names or [agent.id for agent in judging.agents]
        seated = dict(_seat(log, judging, name) for name in dict.fromkeys(names))
    return Seating(
        {seat: judging.judges[agent.id] for seat, agent in seated.items()},
        {seat: _viewer(agent) for seat, agent in seated.items()},
        {seat: _label(agent) for seat, agent in seated.items()},
        is_pooled=regulars,
    )


def choose_messages(
    log: Log, rooms: Sequence[str] | None, last: int | None
) -> Callable[[Seat, str, Message], bool]:
    """Which messages are judged. The others are still context."""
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


def _seat(log: Log, judging: Judging, name: str) -> tuple[Seat, AgentConfig]:
    """A name that is a configured agent's brings its other names. Any other borrows the first."""
    folded, agent, aliases = name.casefold(), judging.agents[0], list[str]()
    for other in judging.agents:
        if folded in map(str.casefold, (other.id, *other.names)):
            agent, aliases = other, [*other.names, other.id]
            break
    seat = seats.seat_named(log, name, aliases, actor_id=agent.actor_id if aliases else None)
    if not any(message.author_id == seat.identity.actor_id for _, message in log.messages()):
        guess = nearest(name, [known for names in log.names.values() for known in names])
        hint = f" Did you mean --as {guess}?" if guess and guess.casefold() != folded else ""
        complain(f"note: {name} wrote nothing in this log, and sits in it as a newcomer.{hint}")
    return seat, agent


def _with_attention(agent: AgentConfig, quick: Quick) -> AgentConfig:
    """A bare kind that the agent already has keeps its configured keys."""
    is_bare = not (quick.base_url or quick.api_key_env)
    if is_bare and agent.attention and agent.attention.kind == quick.attention:
        return agent
    (other,) = from_document(quick_document(**quick.tables()), Path.cwd()).agents
    return evolve(agent, attention=other.attention, local_gate=None)


def _with_threshold(agent: AgentConfig, text: str) -> AgentConfig:
    """For a model, a threshold puts the gate in front of it."""
    value: Any
    try:
        value = float(text)
    except ValueError:
        value = text
    try:
        settings = LocalSettings(threshold=value)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--threshold") from None
    if agent.attention is None:
        raise typer.BadParameter("attention is off, so it has no use", param_hint="--threshold")
    if agent.attention.kind == "local":
        return evolve(agent, attention=evolve(agent.attention, settings=settings))
    return evolve(agent, local_gate=settings)


def _viewer(agent: AgentConfig) -> Viewer:
    return Viewer(agent.limits, agent.instructions, bool(agent.manners and agent.manners.facts))


def _label(agent: AgentConfig) -> str:
    if agent.attention is None:
        return "off"
    if agent.attention.kind == "local":
        threshold = agent.attention.settings.threshold
        return "local" if threshold == "default" else f"local, {threshold}"
    return f"local, then {agent.attention.label}" if agent.local_gate else agent.attention.label
