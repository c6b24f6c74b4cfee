"""The handle by which events enter a room, watched."""

from collections.abc import Mapping, Sequence
from typing import Any

from nunchi_actors.contract import Actor, Event, Message, Place
from nunchi_actors.ports import (
    EDITED_SUFFIX,
    Agent,
    Outlet,
    Room,
    Send,
)

from .history import History, Key


class WatchedRoom:
    """A `Room`, with all that it takes to seat the agent there again."""

    def __init__(
        self,
        inner: Room,
        history: History,
        *,
        agent: Agent,
        place: str | Place,
        send: Send | Outlet,
        actor_id: str | None,
    ) -> None:
        self.key = Key(agent.id, place if isinstance(place, str) else place.id)
        self.agent, self.place, self.send, self.actor_id = agent, place, send, actor_id
        self.has_left = False
        self._inner = inner
        self._history = history

    async def observe(self, event: Event, **options: Any) -> None:
        await self._inner.observe(event, **options)
        self._observed(event.id)

    def observe_nowait(self, event: Event, **options: Any) -> bool:
        if was_taken := self._inner.observe_nowait(event, **options):
            self._observed(event.id)
        return was_taken

    async def edit(self, message: Message, *, actors: Mapping[str, Actor] | None = None) -> None:
        self._history.editing.add(self.key)
        await self._inner.edit(message, actors=actors)
        moment = self._history.note(f"{self.key}: {message.id} is edited")
        self._history.edited[self.key, message.id + EDITED_SUFFIX] = moment

    async def delete(self, event_id: str) -> None:
        self._history.disturbed.add(self.key)
        await self._inner.delete(event_id)
        self._history.stop("delete", *self.key, event_id)

    def gap(self, reason: str) -> None:
        self._inner.gap(reason)
        self._history.stop("gap", *self.key)

    def cancel(self) -> None:
        self._inner.cancel()
        if not self.has_left:
            self._history.stop("cancel", *self.key)

    async def wait_idle(self) -> None:
        await self._inner.wait_idle()

    async def newest_message_id(self) -> str | None:
        return await self._inner.newest_message_id()

    async def message_ids(self, count: int) -> Sequence[str]:
        return await self._inner.message_ids(count)

    async def leave(self) -> None:
        if self.has_left:
            return await self._inner.leave()
        self.has_left = True
        self._history.stop("leave", *self.key)
        turns = [turn for turn in self._history.turns.values() if turn.key == self.key]
        await self._inner.leave()
        for turn in turns:
            if turn.outcome is None:
                self._history.problem(f"leak: {turn.request_id} still ran when `leave` returned")
        return None

    def _observed(self, event_id: str) -> None:
        moment = self._history.note(f"{self.key}: {event_id} is observed")
        self._history.observed.setdefault((self.key, event_id), moment)
