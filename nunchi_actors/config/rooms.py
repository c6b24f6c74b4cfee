"""Which rooms a configured agent can be in, so that a mistyped one can be refused."""

from collections.abc import Mapping
from typing import Literal

from attrs import frozen

from nunchi_actors.errors import NunchiError
from nunchi_actors.rules.keys import nearest
from nunchi_actors.transports.lines import DEFAULT_ROOM

from .parsed import AgentConfig, Config


@frozen
class Rooms:
    listed: frozenset[str] = frozenset()
    # On Discord, threads and direct channels have numbers that no configuration lists.
    others: Literal["none", "numbers", "any"] = "none"

    def may_include(self, room: str) -> bool:
        is_number = room.isascii() and room.isdigit()
        return (
            room in self.listed or self.others == "any" or (self.others == "numbers" and is_number)
        )


def rooms_of(agent: AgentConfig, config: Config) -> Rooms:
    settings = agent.transport.settings
    match agent.transport.kind:
        case "terminal":  # Its agents share one room, and the first to name it decides.
            named = (
                a.transport.settings.room for a in config.agents if a.transport.kind == "terminal"
            )
            return Rooms(frozenset({next((r for r in named if r != DEFAULT_ROOM), DEFAULT_ROOM)}))
        case "discord":
            return Rooms(frozenset(settings.rooms), "numbers")
    return Rooms(others="any") if settings.rooms is None else Rooms(settings.rooms)


def check_room(by_agent: Mapping[str, Rooms], agent_id: str | None, room: str) -> bool:
    """Whether the agent, or with None any agent, lists the room. Raises if it cannot be in it."""
    considered = [rooms for id, rooms in by_agent.items() if agent_id in (None, id)]
    listed = sorted({name for rooms in considered for name in rooms.listed})
    if any(rooms.may_include(room) for rooms in considered):
        return room in listed
    if guess := nearest(room, listed):
        hint = f"did you mean {guess}?"
    else:
        hint = f"the rooms are {', '.join(listed)}" if listed else "none is configured"
    if any(rooms.others == "numbers" for rooms in considered):
        hint += " (a Discord room goes by its channel's number, not its name)"
    who = f"{agent_id} cannot" if agent_id else "no agent can"
    raise NunchiError(f"{who} be in a room {room}; {hint}")
