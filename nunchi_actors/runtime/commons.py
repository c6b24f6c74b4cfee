"""What all rooms of one runtime share."""

import itertools
import math
from collections.abc import Callable, Collection

import trio

from nunchi_actors.journal import Clock, Journal, RoomLog, TurnRecord
from nunchi_actors.kernel.outside import logged
from nunchi_actors.ports import Agent, Service
from nunchi_actors.rules.pauses import PauseRule, with_rule
from nunchi_actors.supervisors.room import Shared
from nunchi_actors.supervisors.rooms import Rooms
from nunchi_actors.supervisors.runtime import Services
from nunchi_actors.supervisors.seat import Refusals, sessions_of

from .approvals import PendingApprovals
from .retention import Retention


class Commons:
    def __init__(
        self,
        journal: Journal,
        clock: Clock,
        retention: Retention,
        escalate: Callable[[Exception], None],
        raise_at_exit: Callable[[Exception], None],
    ) -> None:
        self.journal = journal
        self.clock = clock
        self.escalate = escalate  # Ends the runtime with this error.
        self.started_at = clock.now()
        self.approvals = PendingApprovals(self.log("", ""))
        self.services = Services()
        self.rooms = Rooms(
            Shared(
                started_at=self.started_at,
                log_of=self.log,
                publish=self._publish,
                raise_at_exit=raise_at_exit,
                refusals=Refusals(),
                has_space_for_proposal=self.approvals.has_space,
                list_proposal=self.approvals.listed,
            )
        )
        self.subscribers: list[Callable[[TurnRecord], None]] = []
        self.pauses: tuple[PauseRule, ...] = ()
        self.bot_ids: set[str] = set()  # The actor ids of the agents seated here.
        self.serials = itertools.count()  # Of seatings.
        self.run_ends_at = -math.inf  # When a stream of events must next let other tasks run.
        self._retention = retention
        self._services: dict[int, tuple[Service, trio.Lock]] = {}  # By `id`.
        self._started_services: set[int] = set()
        self._adopting = trio.Lock()

    async def restore(self) -> None:
        stored = await self.journal.load_setting("pauses", ())
        self.pauses = tuple(PauseRule(*rule) for rule in stored)

    async def prepare(self, agent: Agent) -> None:
        """Start the agent's services, and clear what a killed process left of its sessions."""
        for stage, backend in (("attention", agent.attention), ("participant", agent.participant)):
            if hasattr(backend, "serve") and isinstance(backend, Service):
                await self._serve(f"{agent.id} {stage}", backend)
        async with self._adopting:
            if sessions := sessions_of(agent):
                await self._retention.adopt(agent.id, sessions)

    async def _serve(self, name: str, service: Service) -> None:
        """Start a service once. One that is slow to start holds up only the agents that use it."""
        _, starting = self._services.setdefault(id(service), (service, trio.Lock()))
        async with starting:
            if id(service) not in self._started_services:
                await self.services.start(name, service.serve)
                self._started_services.add(id(service))

    def log(self, agent_id: str, room_id: str, scope: str = "") -> RoomLog:
        return RoomLog(self.journal, self.clock, agent_id, room_id, scope)

    def cancel(self, agent: str | None, room: str | None) -> None:
        _check_ids(agent, room)
        for tree in self.rooms.matching(agent, room):
            tree.cancel()

    async def set_paused(self, *rules: PauseRule) -> None:
        """Pause or resume at once. If that cannot be stored, this raises and it still holds."""
        for rule in rules:
            _check_ids(rule.agent, rule.room)
            if rule.paused:
                self.cancel(rule.agent, rule.room)
            self.pauses = with_rule(self.pauses, rule)
        await self.journal.save_setting("pauses", self.pauses)

    async def wait_idle(self, agent_ids: Collection[str] | None = None) -> None:
        """Wait for a moment at which all these rooms are idle: one may wake another."""
        await trio.lowlevel.checkpoint()
        while busy := [
            tree
            for tree in (*self.rooms.matching(), *self.rooms.stopping())
            if not tree.work.is_idle and (agent_ids is None or tree.key[0] in agent_ids)
        ]:
            for tree in busy:
                await tree.work.wait_idle()

    def _publish(self, record: TurnRecord) -> None:
        for subscriber in tuple(self.subscribers):
            with logged("a turn subscriber"):
                subscriber(record)


def _check_ids(agent: object, room: object) -> None:
    """Raise for anything but ids. It would match no room, and a stop would pass for done."""
    for what, id in (("an agent", agent), ("a room", room)):
        if not isinstance(id, str | None):
            raise TypeError(f"name {what} by its id, which is a str, not {type(id).__name__}")
