"""Giving a scene's roles to the configured agents."""

import re
from collections.abc import Awaitable, Callable, Sequence

from attrs import evolve

from nunchi_actors.ports import Action, Agent, Turn

from .script import ROLE, Role, role_number

_UNDERSTUDIES = ("Scout", "Marlow", "Juniper", "Tamsin", "Orrin", "Pilar", "Corwin", "Ilse")


def cast(
    roles: Sequence[Role], agents: Sequence[Agent], on_composing: Callable[[], Awaitable[None]]
) -> list[Agent]:
    """With more roles than agents, an agent plays again under another name."""
    taken = {name.casefold() for agent in agents for name in (agent.id, *agent.names)}
    spare = (name for name in _UNDERSTUDIES if name.casefold() not in taken)
    players = []
    for index, role in enumerate(roles):
        agent = agents[index % len(agents)]
        if index >= len(agents):
            name = next(spare, f"Understudy{index}")
            agent = evolve(agent, id=name.lower(), names=(name,))
        if role.instructions is not None:
            agent = evolve(agent, instructions=role.instructions, role=None, description=None)
        players.append(_rehearsing(agent, on_composing))
    return players


def with_names(text: str, names: Sequence[str]) -> str:
    """The text with each {agent} placeholder filled in."""

    def name(found: re.Match[str]) -> str:
        return names[number - 1] if 0 < (number := role_number(found)) <= len(names) else found[0]

    return ROLE.sub(name, text)


def _rehearsing(agent: Agent, on_composing: Callable[[], Awaitable[None]]) -> Agent:
    """The agent with no authority, and no hold on the sessions of its real rooms.

    A plain function is no `SessionStore`, so this runtime will not clear those sessions away.
    """

    async def participant(turn: Turn) -> Action | None:
        await on_composing()
        return await agent.participant(turn)

    return evolve(agent, participant=participant, actor_id=None, authorization=None)
