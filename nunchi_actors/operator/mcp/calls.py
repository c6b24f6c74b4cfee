"""What each tool does, in the running process."""

from pathlib import Path
from typing import Any

import trio
from attrs import frozen

from nunchi_actors.contract import ContractError, Direction, structure
from nunchi_actors.contract.scalars import Budget
from nunchi_actors.errors import TurnError
from nunchi_actors.journal import open_reader
from nunchi_actors.participants.mcp import Client
from nunchi_actors.ports import Agent
from nunchi_actors.runtime import Runtime

DEFAULT_WAIT_SECONDS = 50  # Many harnesses give up on a tool call after a minute.
MAX_WAIT_SECONDS = 3600


@frozen(kw_only=True)
class _Wait:
    timeout_seconds: float | None = None


@frozen(kw_only=True)
class _Read:
    request_id: str | None = None
    room: str | None = None
    direction: Direction | None = None
    anchor_event_id: str | None = None
    max_events: Budget | None = None


class ToolCalls:
    """Those of one client, for as long as it attends."""

    def __init__(self, runtime: Runtime, directory: Path, agent: Agent, client: Client) -> None:
        self._runtime = runtime
        self._directory = directory
        self._agent = agent
        self._client = client

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        """The result, as JSON data. Raises `TurnError`."""
        match tool, arguments:
            case "wait_for_turn", _:
                seconds = _arguments_as(arguments, _Wait).timeout_seconds
                seconds = DEFAULT_WAIT_SECONDS if seconds is None else seconds
                if not seconds >= 0:
                    raise TurnError("timeout_seconds must be zero or more")
                return await self._client.wait_for_turn(min(seconds, MAX_WAIT_SECONDS))
            case "read_room", _:
                return await self._read_room(_arguments_as(arguments, _Read))
            case "act", {"request_id": str(request_id), "action": dict() | str() as action}:
                return await self._client.act(request_id, action)
            case "act", _:
                raise TurnError("act needs a request_id and an action object")
        raise TurnError("the tools are wait_for_turn, read_room and act")

    async def _read_room(self, read: _Read) -> Any:
        request_id, is_paging = read.request_id, read.direction or read.anchor_event_id
        if read.room is not None and (request_id or is_paging):
            raise TurnError("room gives the latest events; it goes with max_events alone")
        if request_id is None and read.room is None and len(self._client.open_request_ids) == 1:
            (request_id,) = self._client.open_request_ids
        if request_id is None and is_paging:
            raise TurnError("a direction or an anchor needs the request_id of an open turn")
        if request_id is not None:
            asks_for_more = read.anchor_event_id or read.max_events
            direction = read.direction or ("before" if asks_for_more else None)
            return await self._client.read_room(
                request_id, direction, read.anchor_event_id, read.max_events
            )
        await self._runtime.flush()
        return await trio.to_thread.run_sync(self._latest_events, read)

    def _latest_events(self, read: _Read) -> dict[str, Any]:
        """Between turns there is no window to page through, so this reads the journal."""
        limits = self._agent.limits
        count = min(read.max_events or limits.snapshot_events, limits.retention_events)
        with open_reader(self._directory) as reader:
            room = read.room
            if room is None:
                room = next(
                    (event.room for event in reader.events(agent=self._agent.id, last=1)), ""
                )
            stored = [
                e for e in reader.events(agent=self._agent.id, room=room, last=count) if e.document
            ]
        if read.room is not None and not stored:
            raise TurnError(f"the agent has seen no event in a room {read.room!r}")
        return {
            "request_id": None,
            "room": room or None,
            "actors": {id: actor for event in stored for id, actor in event.actors.items()},
            "events": [event.document for event in stored],
        }


def _arguments_as(arguments: dict[str, Any], shape: type[Any]) -> Any:
    try:
        return structure(arguments, shape)
    except ContractError as error:
        raise TurnError(f"wrong arguments: {error}") from None
