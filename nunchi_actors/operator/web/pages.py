"""Talks to the open pages: what they are told without asking, and what each may ask for."""

import heapq
import json
import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import trio
from attrs import asdict, evolve, frozen

from nunchi_actors.contract import seconds_of, structure
from nunchi_actors.errors import JournalError, NunchiError, describe
from nunchi_actors.journal import TurnRecord
from nunchi_actors.operator.requests import Health, Operator, read_request
from nunchi_actors.ports import LOCAL_OPERATOR, Agent, Approval
from nunchi_actors.rules.pauses import is_paused
from nunchi_actors.runtime import Runtime, Statistics
from nunchi_actors.supervisors.supervisor import Node
from nunchi_actors.transports.lines import BadLine
from nunchi_actors.transports.lines.hub import display_name
from nunchi_actors.transports.websocket.peers import Peer

from . import history
from .chat import MAX_NAME_LENGTH, MAX_TEXT_LENGTH, Audience, ChatRoom, tell
from .history import Document

logger = logging.getLogger(__name__)

SHOWN_TURNS = 100
SAMPLE_SECONDS = 1.0  # The runtime announces the end of a turn, and no other change.
REST_SECONDS = 0.2  # Between two updates, so that a busy runtime is not slowed by its console.

SHOWN_ROOMS = 100

MAX_FRAME_SIZE = 64 * 1024
MAX_OPEN_REQUESTS = 32


class Feed:
    """Sends turns and state to the open pages. With no page open, it does no work."""

    def __init__(
        self,
        runtime: Runtime,
        directory: Path,
        agents: Sequence[Agent],
        audience: Audience,
        chat: ChatRoom | None,
        health: Health,
    ) -> None:
        self._runtime = runtime
        self._directory = directory
        self._agents = agents
        self._audience = audience
        self._chat = chat
        self._health = health
        self._untold: deque[TurnRecord] = deque(maxlen=SHOWN_TURNS)
        self._state_is_stale = trio.Event()
        self._turns_have_ended = trio.Event()
        self._told: tuple[Document, Document] | None = None
        self._one_reader = trio.CapacityLimiter(1)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tell_turns)
            await self._tell_state()

    def greet(self, peer: Peer, *, is_operator: bool) -> None:
        """Send a new page the agents and the chat so far."""
        chat = self._chat and {
            "room": self._chat.room,
            "max_name_length": MAX_NAME_LENGTH,
            "max_text_length": MAX_TEXT_LENGTH,
            "events": self._chat.history(is_operator=is_operator),
        }
        agents = [{"id": agent.id, "name": display_name(agent)} for agent in self._agents]
        hello = {"type": "hello", "is_operator": is_operator, "now": time.time()}
        tell(peer, hello | {"agents": agents, "chat": chat})
        self._told = None
        self.refresh()

    def refresh(self) -> None:
        """Have the state sent again soon."""
        self._state_is_stale.set()

    def on_turn(self, turn: TurnRecord) -> None:
        if self._chat and turn.room == self._chat.room:
            self._chat.mark(turn)
        if self._audience.has_operators:
            self._untold.append(turn)
            self._turns_have_ended.set()
        if not self._audience.is_empty:
            self.refresh()

    async def recent_turns(self, room: str | None) -> list[Document]:
        await self._runtime.flush()
        return await trio.to_thread.run_sync(
            history.recent_turns, self._directory, room, SHOWN_TURNS, limiter=self._one_reader
        )

    async def _tell_turns(self) -> None:
        while True:
            await self._turns_have_ended.wait()
            self._turns_have_ended = trio.Event()
            turns = list(self._untold)
            self._untold.clear()
            try:
                await self._runtime.flush()
                rows = await trio.to_thread.run_sync(
                    history.stories, self._directory, turns, limiter=self._one_reader
                )
            except JournalError as error:  # Then the operator needs the timeline all the more.
                logger.debug("turns are shown without their texts: %s", error)
                rows = [history.turn_row(turn) for turn in turns]
            self._audience.tell_operators({"type": "turns", "turns": rows})
            await trio.sleep(REST_SECONDS)

    async def _tell_state(self) -> None:
        while True:
            if self._audience.is_empty:
                await self._state_is_stale.wait()
            with trio.move_on_after(SAMPLE_SECONDS):
                await self._state_is_stale.wait()
            self._state_is_stale = trio.Event()
            running = await self._running_turns() if self._audience.has_operators else []
            statistics = self._runtime.statistics()
            public = {"type": "state", "seats": _chat_seats(statistics, self._chat)}
            private: Document = public
            if self._audience.has_operators:
                system = _system_state(statistics, self._health, self._runtime.approvals())
                private = public | system | {"running": running}
            if self._told is None or public != self._told[0]:
                self._audience.tell_all(public, to_operators=private)
            elif private != self._told[1]:
                self._audience.tell_operators(private)
            self._told = public, private
            await trio.sleep(REST_SECONDS)

    async def _running_turns(self) -> list[Document]:
        try:
            return await trio.to_thread.run_sync(
                history.running_turns, self._directory, SHOWN_TURNS, limiter=self._one_reader
            )
        except JournalError as error:
            logger.debug("running turns are not shown: %s", error)
            return []


def _chat_seats(statistics: Statistics, chat: ChatRoom | None) -> list[Document]:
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


def _system_state(
    statistics: Statistics, health: Health, approvals: Sequence[Approval]
) -> dict[str, object]:
    """Return the state of the whole runtime, which is for operators alone."""
    rooms = heapq.nsmallest(SHOWN_ROOMS, statistics.rooms, key=lambda room: not room.busy)
    return {
        "problems": health.problems(statistics),
        "transports": list(map(asdict, health.transports(statistics))),
        "live_rooms": len(statistics.rooms),
        "rooms": list(map(asdict, rooms)),
        "pauses": [order.row() for order in statistics.pauses],
        "approval_ids": [approval.id for approval in approvals],
        "tree": asdict(_pruned(statistics.tree)),
    }


def _pruned(node: Node) -> Node:
    """Cut the tree to the children that can be shown, keeping those in trouble."""
    children = node.children
    if len(children) > SHOWN_ROOMS:
        children = tuple(heapq.nlargest(SHOWN_ROOMS, children, key=lambda child: child.restarts))
    return evolve(node, children=tuple(map(_pruned, children)))


@frozen(kw_only=True)
class _SayRequest:
    command: str
    author: str
    text: str
    reply_to: str | None = None


class Visit:
    """Answers one page's requests. Each has a `ref`, and gets one reply with it."""

    def __init__(
        self, peer: Peer, is_operator: bool, runtime: Runtime, feed: Feed, chat: ChatRoom | None
    ) -> None:
        self._peer = peer
        self._is_operator = is_operator
        self._runtime = runtime
        self._feed = feed
        self._chat = chat

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            await self._peer.run(self._take)

    async def _take(self, frame: str | bytes) -> None:
        try:
            fields = json.loads(frame)
            ref = int(fields.pop("ref"))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
            problem = 'a request is a JSON object with a number as its "ref"'
            await tell(self._peer, {"type": "reply", "ref": None, "error": problem}).settled.wait()
            return
        # An operator's requests overlap, so that a stop never waits behind a slow approval.
        if self._is_operator and len(self._nursery.child_tasks) < MAX_OPEN_REQUESTS:
            self._nursery.start_soon(self._answer, ref, fields)
        else:
            await self._answer(ref, fields)

    async def _answer(self, ref: int, fields: dict[str, Any]) -> None:
        try:
            answer = {"result": await self._perform(fields)}
        except BadLine as error:
            answer = {"error": str(error)}
        except NunchiError as error:
            answer = {"error": describe(error)}
        self._feed.refresh()
        await tell(self._peer, {"type": "reply", "ref": ref, **answer}).settled.wait()

    async def _perform(self, fields: dict[str, Any]) -> Any:
        if fields.get("command") == "say":
            return await self._say(structure(fields, _SayRequest))
        if not self._is_operator:
            raise NunchiError("only the operator can do that")
        request = read_request(fields)
        if request.command == "turns":
            return await self._feed.recent_turns(request.room)
        if request.command == "approval":
            waiting = (_approval_card(a) for a in self._runtime.approvals() if a.id == request.id)
            return next(waiting, None)
        return await Operator("the operator's console", self._runtime).perform(request)

    async def _say(self, saying: _SayRequest) -> None:
        if self._chat is None:
            raise NunchiError("this console has no chat room")
        await self._chat.say(
            saying.author, saying.text, saying.reply_to, is_operator=self._is_operator
        )


def _approval_card(approval: Approval) -> Document:
    return approval.row() | {
        "operation": _as_text(approval.operation),
        "details": _as_text(approval.details),
        "expires_at": seconds_of(approval.expires_at),
        "may_answer": LOCAL_OPERATOR in approval.approver_ids,
    }


def _as_text(values: Mapping[str, Any]) -> list[Document]:
    """List the values as text, because JavaScript would round a large number and reorder keys."""
    return [
        {"key": key, "is_json": False, "text": value}
        if isinstance(value, str)
        else {"key": key, "is_json": True, "text": json.dumps(value, ensure_ascii=False, indent=2)}
        for key, value in values.items()
    ]
