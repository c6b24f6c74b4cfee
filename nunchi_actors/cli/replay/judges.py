"""The attention that a replay tries: each agent's own, or what the options put in its place."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import typer
from attrs import evolve, frozen

from nunchi_actors.cli.agent_options import AgentOptions
from nunchi_actors.config import AgentConfig, Config, build_attention, setup_for
from nunchi_actors.evaluation.replay.judging import Judge
from nunchi_actors.models.local import LocalSettings


@frozen
class Judges:
    config: Config  # With these agents too, so that it names every secret in use.
    agents: Sequence[AgentConfig]
    by_agent: Mapping[str, Judge]


def choose_judges(
    config: Config, agent_id: str | None, options: AgentOptions, threshold: str | None
) -> Judges:
    agents = [agent for agent in config.agents if agent_id in (None, agent.id)]
    if not agents:
        known = ", ".join(agent.id for agent in config.agents)
        raise typer.BadParameter(f"the configured agents are {known}", param_hint="--agent")
    if options.attention is not None:
        agents = [_with_attention(agent, options) for agent in agents]
    elif options.base_url or options.api_key_env:
        option = "--base-url" if options.base_url else "--api-key-env"
        raise typer.BadParameter("it needs --attention openai:NAME", param_hint=option)
    if threshold is not None:
        agents = [_with_threshold(agent, threshold) for agent in agents]
    config = evolve(config, agents=(*config.agents, *agents))
    setup = setup_for(config, os.environ)
    by_agent = {a.id: Judge(build_attention(a, setup), a.attention_policy) for a in agents}
    return Judges(config, agents, by_agent)


def _with_attention(agent: AgentConfig, options: AgentOptions) -> AgentConfig:
    """A bare kind that the agent already has keeps its configured keys."""
    is_bare = not (options.base_url or options.api_key_env)
    if is_bare and agent.attention and agent.attention.kind == options.attention:
        return agent
    (described,) = options.config().agents
    return evolve(agent, attention=described.attention, local_gate=None)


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
