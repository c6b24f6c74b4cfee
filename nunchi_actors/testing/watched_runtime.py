"""The runtime that a scenario drives: the real one, with every way in and out watched."""

from typing import Any

import trio

from nunchi_actors.contract import Place
from nunchi_actors.errors import describe, sole
from nunchi_actors.ports import Agent, Outlet, Room, Send, Transport, Venue
from nunchi_actors.runtime import Runtime

from .history import Key
from .internals import RuntimeTwin
from .watched_agent import watched_agent
from .watched_outlet import watched_outlet
from .watched_room import WatchedRoom
from .witness import Witness


class WatchedRuntime(RuntimeTwin):
    def __init__(self, runtime: Runtime, witness: Witness) -> None:
        super().__init__(runtime)
        self.witness = witness
        self.rooms: dict[Key, WatchedRoom] = {}  # The latest handle of each, in order of seating.
        self.transports: list[WatchedTransport] = []
        self._twins: dict[Agent, Agent] = {}

    def twin(self, agent: Agent) -> Agent:
        if agent not in self._twins:
            self._twins[agent] = watched_agent(agent, self.witness)
        return self._twins[agent]

    async def join(
        self, agent: Agent, *, room: str | Place, send: Send | Outlet, actor_id: str | None = None
    ) -> Room:
        key = Key(agent.id, room if isinstance(room, str) else room.id)
        outlet = watched_outlet(send, key, self.witness)
        inner = await super().join(self.twin(agent), room=room, send=outlet, actor_id=actor_id)
        self.rooms[key] = WatchedRoom(
            inner, self.witness.history, agent=agent, place=room, send=send, actor_id=actor_id
        )
        return self.rooms[key]

    async def attach(self, transport: Transport, *, keep_trying: bool = False) -> None:
        watched = WatchedTransport(transport, self)
        await super().attach(watched, keep_trying=keep_trying)
        self.transports.append(watched)

    def cancel(self, agent: str | None = None, room: str | None = None) -> None:
        super().cancel(agent, room)
        self.witness.history.stop("cancel", agent, room)

    async def pause(self, agent: str | None = None, room: str | None = None) -> None:
        self.witness.history.stop("pause", agent, room)
        await super().pause(agent, room)


class WatchedTransport:
    def __init__(self, inner: Transport, runtime: WatchedRuntime) -> None:
        self.name = inner.name
        self.agents = tuple(map(runtime.twin, inner.agents))
        self.keys: set[Key] = set()
        self.is_running = False
        self._inner = inner
        self._runtime = runtime
        self._history = runtime.witness.history
        self._scope = trio.CancelScope()
        self._failure: Exception | None = None

    def fail(self, failure: Exception) -> None:
        """Unwind the transport's `run`, and have it raise."""
        self._failure, self.is_running = failure, False
        self._scope.cancel()

    async def run(self, venue: Venue, *, task_status: trio.TaskStatus[None]) -> None:
        watched: Any = _WatchedVenue(venue, self, self._runtime)
        self._failure, self._status = None, task_status
        try:
            with trio.CancelScope() as self._scope:
                await self._run_inner(watched)
        except* trio.Cancelled:
            for effect in self._history.effects:
                if effect.status is None and effect.key in self.keys and not self._failure:
                    self._history.problem(
                        f"stop order: {self.name} was stopped under the effect of "
                        f"{effect.request_id}"
                    )
            raise
        finally:
            self.is_running = False
            self._history.note(f"{self.name} has stopped")
        if self._failure:
            raise self._failure

    async def _run_inner(self, venue: Venue) -> None:
        try:
            await self._inner.run(venue, task_status=self)
        except Exception as crash:  # A sweep mutes the log that would tell of it.
            self._history.note(f"{self.name} crashes: {describe(sole(crash))}")
            raise

    def started(self, value: None = None) -> None:
        self.is_running = True
        self._history.note(f"{self.name} has started")
        self._status.started()


class _WatchedVenue:
    def __init__(self, inner: Venue, transport: WatchedTransport, runtime: WatchedRuntime) -> None:
        self._inner = inner
        self._transport = transport
        self._runtime = runtime
        self._history = runtime.witness.history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def room(
        self, agent: Agent, place: Place, outlet: Outlet, *, actor_id: str | None = None
    ) -> Room:
        runtime, key = self._runtime, Key(agent.id, place.id)
        watched = watched_outlet(outlet, key, runtime.witness)
        inner = self._inner.room(runtime.twin(agent), place, watched, actor_id=actor_id)
        self._transport.keys.add(key)
        runtime.rooms[key] = WatchedRoom(
            inner, self._history, agent=agent, place=place, send=outlet, actor_id=actor_id
        )
        return runtime.rooms[key]

    def cancel(self, room_id: str | None = None) -> None:
        self._inner.cancel(room_id)
        for agent in self._transport.agents:
            self._history.stop("cancel", agent.id, room_id)

    async def pause(self, room_id: str | None = None) -> None:
        for agent in self._transport.agents:
            self._history.stop("pause", agent.id, room_id)
        await self._inner.pause(room_id)
