"""What all rooms of one runtime share."""

import json
import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from weakref import WeakValueDictionary

import trio
from attrs import define

from nunchi_actors.actors.participant_lookups import Sources
from nunchi_actors.journal import Clock, Journal, Recall, RoomLog, TurnRecord
from nunchi_actors.journal.store import SettingRow
from nunchi_actors.kernel.outside import aside, plain_exceptions
from nunchi_actors.ports import Agent, Memory, PastMessage, Service
from nunchi_actors.rules.pauses import PauseRule, Stop, is_paused, with_rule, with_stop
from nunchi_actors.supervisors.queues import ModelQueues
from nunchi_actors.supervisors.room import Key, RoomTree, Shared
from nunchi_actors.supervisors.rooms import Rooms
from nunchi_actors.supervisors.runtime import Services
from nunchi_actors.supervisors.seat import Refusals, Seating, sessions_of

from .agenda import Agenda
from .approvals import PendingApprovals
from .retention import Retention

_MAX_LOCATED = 100_000


@define
class NewestSeating:
    seating: Seating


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
        self.queues = ModelQueues()
        self.agenda = Agenda(journal, clock, self._awake, self.is_paused)
        self.rooms = Rooms(
            Shared(
                started_at=self.started_at,
                log_of=self.log,
                publish=self._publish,
                raise_at_exit=raise_at_exit,
                refusals=Refusals(),
                queues=self.queues,
                sources_of=self._sources_of,
                memos=self.agenda.memos,
                kept=self.agenda.kept,
                has_space_for_proposal=self.approvals.has_space,
                list_proposal=self.approvals.listed,
            )
        )
        self.subscribers: list[Callable[[TurnRecord], None]] = []
        self.pauses: tuple[PauseRule, ...] = ()
        self.stops: tuple[Stop, ...] = ()  # Kept once any agent answers missed questions.
        self.bot_ids: set[str] = set()  # The actor ids of the agents seated here.
        # Shared by the handles of one room, for as long as anybody holds one.
        self.newest_seatings: WeakValueDictionary[Key, NewestSeating] = WeakValueDictionary()
        self.run_ends_at = -math.inf  # When a stream of events must next let other tasks run.
        self._layout: dict[str | None, tuple[str, ...]] = {}
        self._retention = retention
        self._services: dict[int, tuple[Service, trio.Lock]] = {}  # By `id`.
        self._started_services: set[int] = set()
        self._adopting = trio.Lock()
        self._recalls: dict[tuple[str, Memory], Recall] = {}  # By agent id.

    async def restore(self) -> None:
        stored = await self.journal.load_setting("pauses", ())
        self.pauses = tuple(PauseRule(*rule) for rule in stored)
        self.stops = tuple(Stop(*stop) for stop in await self.journal.load_setting("stops", ()))
        await self.agenda.restore()

    async def prepare(self, agent: Agent) -> None:
        """Start the agent's services, and clear what a killed process left of its sessions."""
        parts: dict[str, object] = {
            "attention": agent.attention,
            "participant": agent.participant,
            "documents": agent.knowledge,
            **{f"tools {server.name}": server for server in agent.tools},
        }
        if agent.memory and self.journal.is_threaded:  # A simulation needs no index.
            parts["memory"] = self._recall(agent.id, agent.memory)
        services = {
            f"{agent.id} {name}": part
            for name, part in parts.items()
            if hasattr(part, "serve")
            and isinstance(part, Service)
            and id(part) not in self._started_services
        }
        if services:
            with plain_exceptions():
                async with trio.open_nursery() as nursery:
                    for name, service in services.items():
                        nursery.start_soon(self._serve, name, service)
        async with self._adopting:
            if sessions := sessions_of(agent):
                await self._retention.adopt(agent.id, sessions)
        self.agenda.adopt(agent)
        if agent.answer_missed_seconds and not self.stops:  # Earlier stops went unrecorded.
            self.note_stop(None, None, is_first=True)

    async def _serve(self, name: str, service: Service) -> None:
        """Start a service once. One that is slow to start holds up only the agents that use it."""
        _, starting = self._services.setdefault(id(service), (service, trio.Lock()))
        async with starting:
            if id(service) not in self._started_services:
                await self.services.start(name, service.serve)
                self._started_services.add(id(service))

    def log(self, agent_id: str, room_id: str, scope: str = "") -> RoomLog:
        return RoomLog(self.journal, self.clock, agent_id, room_id, scope)

    def locate(self, room_id: str, within: tuple[str, ...]) -> None:
        """Note where a room lies, so that a resume can clear the rules that it makes void."""
        if len(self._layout) > _MAX_LOCATED:
            self._layout.clear()
        for index, id in enumerate((room_id, *within)):
            self._layout[id] = within[index:]

    def is_paused(self, seating: Seating) -> bool:
        agent_id, room_id = seating.agent.id, seating.place.id
        return bool(self.pauses) and is_paused(self.pauses, agent_id, room_id, seating.within)

    def note_stop(self, agent: str | None, room: str | None, *, is_first: bool = False) -> None:
        if self.stops or is_first:
            self.stops = with_stop(self.stops, Stop(agent, room, self.clock.now()))
            self.journal.write(SettingRow("stops", json.dumps(self.stops)))

    def cancel(self, agent: str | None, room: str | None, *, is_outage: bool = False) -> None:
        _check_ids(agent, room)
        if not is_outage:
            self.note_stop(agent, room)
        for tree in self.rooms.matching(agent, room):
            tree.cancel()

    async def set_paused(self, *rules: PauseRule) -> None:
        """Pause or resume at once. If that cannot be stored, this raises and it still holds."""
        for rule in rules:
            _check_ids(rule.agent, rule.room)
            if rule.paused:
                self.cancel(rule.agent, rule.room)
            else:
                self.note_stop(rule.agent, rule.room)
            # Where no room is known to nest, a resume that lifts its own pause leaves no rule.
            is_flat = rule._replace(paused=True) in self.pauses and not any(self._layout.values())
            self.pauses = with_rule(self.pauses, rule, None if is_flat else self._layout)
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

    def _awake(self, key: Key, seating: Seating) -> RoomTree:
        return self.rooms.awake(key, seating)

    def _recall(self, agent_id: str, memory: Memory) -> Recall:
        if (agent_id, memory) not in self._recalls:
            self._recalls[agent_id, memory] = Recall(self.journal, agent_id, memory)
        return self._recalls[agent_id, memory]

    def _sources_of(self, log: RoomLog, agent: Agent) -> Sources:
        if agent.memory is None:
            return Sources(agent.knowledge, tools=agent.tools)
        recall = self._recall(agent.id, agent.memory)

        async def search(query: str, limit: int, shown: Collection[str]) -> Sequence[PastMessage]:
            return await recall.search(log.room, log.scope, query, limit, leave_out=shown)

        async def relevant(text: str, limit: int, shown: Collection[str]) -> Sequence[PastMessage]:
            return await recall.relevant(log.room, log.scope, text, limit, leave_out=shown)

        return Sources(
            agent.knowledge, search, relevant, bool(agent.memory.shared_rooms), agent.tools
        )

    def _publish(self, record: TurnRecord) -> None:
        for subscriber in tuple(self.subscribers):
            aside("a turn subscriber", partial(subscriber, record))


def _check_ids(agent: object, room: object) -> None:
    """Raise for anything but ids. It would match no room, and a stop would pass for done."""
    for what, id in (("an agent", agent), ("a room", room)):
        if not isinstance(id, str | None):
            raise TypeError(f"name {what} by its id, which is a str, not {type(id).__name__}")
