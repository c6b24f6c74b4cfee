"""What an embedding program can do with a runtime."""

from collections.abc import Callable

import trio
from attrs import evolve

from nunchi_actors.contract import Place
from nunchi_actors.errors import RoomUnavailable
from nunchi_actors.journal import TurnRecord
from nunchi_actors.ports import (
    LOCAL_OPERATOR,
    Agent,
    Approval,
    Delivery,
    Effect,
    Outlet,
    Room,
    Ruling,
    Send,
    Service,
    Transport,
)
from nunchi_actors.rules.pauses import Order, is_paused
from nunchi_actors.supervisors.room import Key, key_of
from nunchi_actors.supervisors.supervisor import Node, Supervisor

from .commons import Commons
from .room import RoomHandle, place_named
from .statistics import RoomStatistics, Statistics
from .venue import TransportVenue


class Runtime:
    """Made by `open_runtime`. Where a method takes `agent` and `room`, None means all."""

    def __init__(self, commons: Commons, root: Supervisor) -> None:
        self._commons = commons
        self._root = root
        self._joined: set[Key] = set()
        self._venues: list[TransportVenue] = []

    async def join(
        self, agent: Agent, *, room: str | Place, send: Send | Outlet, actor_id: str | None = None
    ) -> Room:
        """Seat an agent. A room given by name is on the platform `python`."""
        await self._commons.prepare(agent)
        if not isinstance(room, Place):
            room = place_named(room)
        outlet = send if isinstance(send, Outlet) else _FunctionOutlet(send)
        handle = RoomHandle(self._commons, agent, room, outlet, actor_id, self._joined.discard)
        if key_of(agent, room) in self._joined:
            raise RoomUnavailable(f"{agent.id} is already in the room {room.id}; leave it first")
        self._joined.add(key_of(agent, room))
        return handle

    async def attach(self, transport: Transport) -> None:
        """Run a transport, supervised, until the runtime ends. Returns once it has started."""
        for agent in transport.agents:
            await self._commons.prepare(agent)
        venue = TransportVenue(self._commons, transport)
        await self._commons.services.start(transport.name, venue.run)
        self._venues.append(venue)

    async def start_service(self, name: str, service: Service) -> None:
        """Run something else that the rooms need, supervised, and stop it after them."""
        await self._commons.services.start(name, service.serve)

    async def wait_connected(self) -> None:
        """Wait for each attached transport to connect: one may have started during an outage."""
        await trio.lowlevel.checkpoint()
        for venue in self._venues:
            await venue.wait_connected()

    async def wait_finished(self) -> None:
        """Wait until every attached transport has come to the end of its input."""
        await trio.lowlevel.checkpoint()
        for venue in self._venues:
            await venue.input_ended.wait()

    async def wait_idle(self) -> None:
        """Wait until all rooms are idle at once."""
        await self._commons.wait_idle()

    async def flush(self) -> None:
        """Wait until every observed event, and every receipt so far, is durable."""
        rooms = self._commons.rooms
        for tree in (*rooms.matching(), *rooms.stopping()):
            await tree.boxes.observation.catch_up()
        await self._commons.journal.flush()

    def cancel(self, agent: str | None = None, room: str | None = None) -> None:
        """After this returns, no effect begins in these rooms for any event observed before."""
        self._commons.cancel(agent, room)

    async def pause(self, agent: str | None = None, room: str | None = None) -> None:
        """Cancel, and keep events as context only until `resume`. It survives a restart."""
        await self._commons.give_order(Order(agent, room, paused=True))

    async def resume(self, agent: str | None = None, room: str | None = None) -> None:
        await self._commons.give_order(Order(agent, room, paused=False))

    def approvals(self) -> tuple[Approval, ...]:
        return self._commons.desk.waiting()

    async def approve(self, approval_id: str, *, approver_id: str = LOCAL_OPERATOR) -> Ruling:
        """Approve, and wait for the effect. The caller must have authenticated the approver."""
        return await self._commons.desk.answer(approval_id, approver_id, approve=True)

    async def deny(self, approval_id: str, *, approver_id: str = LOCAL_OPERATOR) -> Ruling:
        return await self._commons.desk.answer(approval_id, approver_id, approve=False)

    def subscribe(self, on_turn: Callable[[TurnRecord], None]) -> Callable[[], None]:
        """Be called as each turn ends, and again when its waiting proposal does. Do not block.

        Returns the function that ends the subscription.
        """
        self._commons.subscribers.append(on_turn)
        return lambda: self._commons.subscribers.remove(on_turn)

    def statistics(self) -> Statistics:
        commons = self._commons
        trees = [(tree, tree.supervisor.tree()) for tree in commons.rooms.matching()]
        below: dict[str, tuple[Node, ...]] = {
            "services": commons.services.nodes(),
            "rooms": tuple(node for _, node in trees),
        }
        root = self._root.tree()
        children = tuple(evolve(n, children=below.get(n.name, ())) for n in root.children)
        return Statistics(
            started_at=commons.started_at,
            journal_failure=commons.journal.failure,
            transports=tuple(venue.statistics for venue in self._venues),
            rooms=tuple(
                RoomStatistics(
                    agent=tree.seat.agent.id,
                    room=tree.seat.place.id,
                    platform=tree.seat.place.platform,
                    busy=not tree.work.is_idle,
                    paused=is_paused(commons.orders, *tree.key[:2]),
                    tickets=len(tree.work),
                    restarts=node.restarts,
                )
                for tree, node in trees
            ),
            quarantined=tuple((*key[:2], why) for key, why in commons.rooms.quarantined().items()),
            pauses=commons.orders,
            waiting_approvals=len(commons.desk.waiting()),
            tree=evolve(root, children=children),
        )


class _FunctionOutlet(Outlet):
    def __init__(self, send: Send) -> None:
        if not callable(send):
            raise TypeError(f"send must be an async function or an Outlet, not {send!r}")
        self._send = send

    async def send(self, effect: Effect) -> Delivery:
        return await self._send(effect.action)
