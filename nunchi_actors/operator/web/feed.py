"""What open pages are told without asking. With no page open, it does no work."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import trio

from nunchi_actors.errors import JournalError
from nunchi_actors.journal import TurnRecord
from nunchi_actors.operator.health import Health
from nunchi_actors.ports import Agent
from nunchi_actors.runtime import Runtime
from nunchi_actors.transports.lines.hub import display_name
from nunchi_actors.transports.websocket.peers import Peer

from . import history, state
from .audience import Audience, Document, tell
from .chat import MAX_NAME_LENGTH, MAX_TEXT_LENGTH, ChatRoom

logger = logging.getLogger(__name__)

SHOWN_TURNS = 100
SAMPLE_SECONDS = 1.0  # The runtime announces the end of a turn, and no other change.
REST_SECONDS = 0.2  # Between two updates, so that a busy runtime is not slowed by its console.


class Feed:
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
            public = {"type": "state", "seats": state.chat_seats(statistics, self._chat)}
            private: Document = public
            if self._audience.has_operators:
                system = state.system(statistics, self._health, self._runtime.approvals())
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
