"""What a page shows of the runtime's statistics."""

import heapq
from collections.abc import Sequence

from attrs import asdict, evolve

from nunchi_actors.operator.health import Health
from nunchi_actors.ports import Approval
from nunchi_actors.rules.pauses import is_paused
from nunchi_actors.runtime import Statistics
from nunchi_actors.supervisors.supervisor import Node

from .audience import Document
from .chat import ChatRoom

SHOWN_ROOMS = 100


def chat_seats(statistics: Statistics, chat: ChatRoom | None) -> list[Document]:
    """How each agent is doing in the chat room. Guests see this too."""
    if chat is None:
        return []
    busy = {room.agent for room in statistics.rooms if room.room == chat.room and room.busy}
    away = {agent for agent, room, _ in statistics.quarantined if room == chat.room}
    return [
        {
            "agent": agent.id,
            "busy": agent.id in busy,
            "away": agent.id in away,
            "paused": is_paused(statistics.pauses, agent.id, chat.room),
        }
        for agent in chat.agents
    ]


def system(
    statistics: Statistics, health: Health, approvals: Sequence[Approval]
) -> dict[str, object]:
    """For operators alone."""
    rooms = heapq.nsmallest(SHOWN_ROOMS, statistics.rooms, key=lambda room: not room.busy)
    return {
        "problems": health.problems(statistics),
        "transports": list(map(asdict, health.transports(statistics))),
        "live_rooms": len(statistics.rooms),
        "rooms": list(map(asdict, rooms)),
        "pauses": [order._asdict() for order in statistics.pauses],
        "approval_ids": [approval.id for approval in approvals],
        "tree": asdict(_pruned(statistics.tree)),
    }


def _pruned(node: Node) -> Node:
    """Where there are too many children to show, those in trouble are kept."""
    children = node.children
    if len(children) > SHOWN_ROOMS:
        children = tuple(heapq.nlargest(SHOWN_ROOMS, children, key=lambda child: child.restarts))
    return evolve(node, children=tuple(map(_pruned, children)))
