"""What each of an operator's requests does to the runtime."""

import logging
import os
from collections.abc import Collection
from typing import Any

from attrs import asdict, evolve, frozen

from nunchi_actors.contract import structure, timestamp_of
from nunchi_actors.ports.validators import has_surrogates
from nunchi_actors.runtime import Runtime

from .errors import ControlError
from .health import Health

logger = logging.getLogger(__name__)

_CHANGES = frozenset({"stop", "pause", "resume", "approve", "deny"})


@frozen(kw_only=True)
class Request:
    command: str
    agent: str | None = None
    room: str | None = None
    id: str | None = None


def read_request(document: object) -> Request:
    """Raises `NunchiError`."""
    if isinstance(document, dict):
        document = {key: value for key, value in document.items() if value is not None}
    request: Request = structure(document, Request)
    if any(has_surrogates(value or "") for value in asdict(request).values()):
        raise ControlError("an id must be valid Unicode")
    return request


async def perform(
    request: Request, runtime: Runtime, *, asker: str, agent_ids: Collection[str] | None = None
) -> Any:
    """The result, as JSON data. Raises `NunchiError`."""
    agent, room = request.agent, request.room
    if request.command in _CHANGES:
        target = request.id or f"{agent or 'all agents'} in {room or 'all rooms'}"
        logger.info("%s asks to %s %s", asker, request.command, target)
    if agent is not None and agent_ids is not None and agent not in agent_ids:
        raise ControlError(f"there is no agent {agent}; the agents are {', '.join(agent_ids)}")
    match request.command:
        case "status":
            return _status(runtime, agent_ids or ())
        case "approvals":
            return [approval.row() for approval in runtime.approvals()]
        case "approve" | "deny" if request.id:
            answer = runtime.approve if request.command == "approve" else runtime.deny
            return asdict(await answer(request.id))
        case "stop" | "pause" | "resume":
            return await _steer(request.command, runtime, agent, room)
    raise ControlError(f"this process does not know the request {request.command}")


def _status(runtime: Runtime, agent_ids: Collection[str]) -> dict[str, Any]:
    statistics = runtime.statistics()
    return asdict(evolve(statistics, pauses=())) | {
        "pid": os.getpid(),
        "agents": list(agent_ids),
        "healthy": not Health().problems(statistics),
        "started_at": timestamp_of(statistics.started_at),
        "quarantined": [
            {"agent": agent, "room": room, "reason": reason}
            for agent, room, reason in statistics.quarantined
        ],
        "pauses": [order._asdict() for order in statistics.pauses],
    }


async def _steer(command: str, runtime: Runtime, agent: str | None, room: str | None) -> Any:
    rooms = [
        live
        for live in runtime.statistics().rooms
        if agent in (None, live.agent) and room in (None, live.room)
    ]
    if command == "stop":
        runtime.cancel(agent, room)
    elif command == "pause":
        await runtime.pause(agent, room)
    else:
        await runtime.resume(agent, room)
    return {"live_rooms": len(rooms), "busy_rooms": sum(live.busy for live in rooms)}
