"""A chat service in memory, and the transport to it."""

from collections import deque
from contextlib import suppress
from typing import Literal, get_args

import trio

from nunchi_actors.contract import Event, Message, Place
from nunchi_actors.errors import RoomUnavailable
from nunchi_actors.ports import Agent, Approval, Delivery, Effect, Outlet, React, Room, Venue

from .scripted import message, spin

# What the service does with a post: it takes it, turns it down, or takes it and never says so.
Answer = Literal["accept", "refuse", "lose-acknowledgement"]

_NOT_ATTACHED = "the transport has not been attached; await world.runtime.attach(it) first"


class _Answers(deque[Answer]):
    def append(self, answer: Answer) -> None:
        if answer not in get_args(Answer):
            raise ValueError(f"{answer!r} is not one of {', '.join(get_args(Answer))}")
        super().append(answer)


class ScriptedTransport(Outlet):
    """`posts` is the truth about what reached the service. `answers` scripts the next sends."""

    name = "scripted"

    def __init__(self, *agents: Agent, steps: int = 1, echoes: bool = False) -> None:
        """With `echoes`, each post comes back as an event, to its author and to the others."""
        self.agents = agents
        self.posts: list[Effect] = []
        self.answers: deque[Answer] = _Answers()
        self.cards: list[Approval] = []  # The proposals that approvers can see now.
        self._steps = steps
        self._echoes = echoes
        self._venue: Venue | None = None
        self._connected = trio.Event()
        self._room_ids: dict[str, None] = {}

    async def run(self, venue: Venue, *, task_status: trio.TaskStatus[None]) -> None:
        self._venue = venue
        for room_id in self._room_ids:
            for agent in self.agents:
                with suppress(RoomUnavailable):
                    self.room(room_id, agent).gap("the connection was lost")
        self._connected.set()
        try:
            task_status.started()
            await trio.sleep_forever()
        finally:
            self._connected = trio.Event()

    def room(self, room_id: str, agent: Agent | None = None) -> Room:
        """The seat of `agent`, or of the first one."""
        if self._venue is None:
            raise RoomUnavailable(_NOT_ATTACHED)
        self._room_ids[room_id] = None
        place = Place(platform=self.name, id=room_id, continuity_scope_id=f"scripted:{room_id}")
        return self._venue.room(agent or self.agents[0], place, self)

    async def say(self, room_id: str, event: str | Event, text: str = "hi") -> None:
        """Deliver an event, or a person's message with this id, as soon as there is a link."""
        if self._venue is None:  # A test that nothing is posted would pass, and prove nothing.
            raise RoomUnavailable(_NOT_ATTACHED)
        await self.ready()
        for agent in self.agents:
            with suppress(RoomUnavailable):
                room = self.room(room_id, agent)
                await room.observe(message(event, text) if isinstance(event, str) else event)

    async def ready(self) -> None:
        while self._venue and not self._connected.is_set():
            await self._connected.wait()

    async def send(self, effect: Effect) -> Delivery:
        link = self._connected
        answer = self.answers.popleft() if self.answers else "accept"
        await spin(self._steps)
        if trio.current_time() >= effect.deadline or (self._venue and not self._is_up(link)):
            return Delivery(status="unavailable", detail="the service could not be reached")
        if answer == "refuse":
            return Delivery(status="failed", detail="the service refused it")
        self.posts.append(effect)
        events = self._echo(effect)
        if answer == "lose-acknowledgement":
            await trio.sleep_until(effect.deadline)
        await spin(self._steps)
        if answer == "lose-acknowledgement" or (self._venue and not self._is_up(link)):
            return Delivery(status="unknown", detail="no acknowledgement came")
        return Delivery(status="sent", events=events)

    async def typing(self) -> None:
        await trio.sleep_forever()

    async def ask_approvers(self, approval: Approval) -> None:
        self.cards.append(approval)
        try:
            await trio.sleep_forever()
        finally:
            self.cards.remove(approval)

    def _is_up(self, link: trio.Event) -> bool:
        return link is self._connected and link.is_set()

    def _echo(self, effect: Effect) -> tuple[Event, ...]:
        if not self._echoes or isinstance(effect.action, React):
            return ()
        event = Message(
            id=f"p{len(self.posts)}", author_id=effect.agent_id, text=effect.action.text
        )
        for agent in self.agents:
            with suppress(RoomUnavailable):
                self.room(effect.room.id, agent).observe_nowait(event)
        return (event,)
