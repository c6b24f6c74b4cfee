"""What all rooms of one runtime share."""

import logging
import math
from collections.abc import Callable, Collection

import trio

from nunchi_actors.actors.desk import Desk
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import Identity, Place
from nunchi_actors.journal import Clock, Journal, RoomLog, TurnRecord
from nunchi_actors.ports import NO_MANNERS, Agent, Service, SessionStore
from nunchi_actors.rules.manners import BackOff
from nunchi_actors.rules.pauses import Order, with_order
from nunchi_actors.supervisors.rooms import Rooms
from nunchi_actors.supervisors.runtime import Services

from .retention import Retention

logger = logging.getLogger(__name__)


class Commons:
    def __init__(
        self,
        journal: Journal,
        clock: Clock,
        rooms: Rooms,
        services: Services,
        retention: Retention,
    ) -> None:
        self.journal = journal
        self.clock = clock
        self.rooms = rooms
        self.services = services
        self.desk = Desk(RoomLog(journal, clock, "", ""))
        self.started_at = clock.now()
        self.subscribers: list[Callable[[TurnRecord], None]] = []
        self.orders: tuple[Order, ...] = ()
        self.bot_ids: set[str] = set()  # The actor ids of the agents seated here.
        self.run_ends_at = -math.inf  # When a stream of events must next let other tasks run.
        self._retention = retention
        self._refusals: dict[str, dict[str, BackOff]] = {}  # By agent, then by stage.
        self._serving: list[Service] = []
        self._preparing = trio.Lock()

    async def restore(self) -> None:
        stored = await self.journal.load_setting("pauses", ())
        self.orders = tuple(Order(*order) for order in stored)

    async def prepare(self, agent: Agent) -> None:
        """Start the agent's services, and clear what a killed process left of its sessions."""
        async with self._preparing:
            for stage, backend in (
                ("attention", agent.attention),
                ("participant", agent.participant),
            ):
                if hasattr(backend, "serve") and isinstance(backend, Service):
                    await self._serve(f"{agent.id} {stage}", backend)
            if sessions := _sessions(agent):
                await self._retention.adopt(agent.id, sessions)

    async def _serve(self, name: str, service: Service) -> None:
        if all(service is not running for running in self._serving):
            await self.services.start(name, service.serve)
            self._serving.append(service)

    def seat(self, agent: Agent, place: Place, actor_id: str) -> Seat:
        identity = Identity(
            participant_id=agent.id,
            actor_id=actor_id,
            names=agent.names or (agent.id,),
            role=agent.role,
            description=agent.description,
        )
        return Seat(
            agent=agent,
            manners=agent.manners or NO_MANNERS,
            identity=identity,
            place=place,
            log=self.log(agent.id, place.id, place.continuity_scope_id),
            sessions=_sessions(agent),
            runtime_started_at=self.started_at,
            report=self._report,
            desk=self.desk,
            refusals=self._refusals.setdefault(agent.id, {}),
        )

    def log(self, agent_id: str, room_id: str, scope: str = "") -> RoomLog:
        return RoomLog(self.journal, self.clock, agent_id, room_id, scope)

    def cancel(self, agent: str | None, room: str | None) -> None:
        _check_ids(agent, room)
        for tree in self.rooms.matching(agent, room):
            tree.cancel()

    async def give_order(self, *orders: Order) -> None:
        """It holds at once. If it cannot be stored, that is raised and it still holds."""
        for order in orders:
            _check_ids(order.agent, order.room)
            if order.paused:
                self.cancel(order.agent, order.room)
            self.orders = with_order(self.orders, order)
        await self.journal.save_setting("pauses", self.orders)

    async def wait_idle(self, agent_ids: Collection[str] | None = None) -> None:
        """Until there is a moment at which all these rooms are idle: one may wake another."""
        await trio.lowlevel.checkpoint()
        while busy := [
            tree
            for tree in (*self.rooms.matching(), *self.rooms.stopping())
            if not tree.work.is_idle and (agent_ids is None or tree.seat.agent.id in agent_ids)
        ]:
            for tree in busy:
                await tree.work.wait_idle()

    def _report(self, record: TurnRecord) -> None:
        for subscriber in tuple(self.subscribers):
            try:
                subscriber(record)
            except Exception:
                logger.exception("a turn subscriber raised")


def _check_ids(agent: object, room: object) -> None:
    """Anything else would match no room, and a stop would pass for done."""
    for what, id in (("an agent", agent), ("a room", room)):
        if not isinstance(id, str | None):
            raise TypeError(f"name {what} by its id, which is a str, not {type(id).__name__}")


def _sessions(agent: Agent) -> SessionStore | None:
    """`hasattr` first, because checking a protocol is slow and most participants keep none."""
    store = agent.participant
    return store if hasattr(store, "keep_only") and isinstance(store, SessionStore) else None
