"""The participant actor: gives the agent one look, and reports a checked action or silence.

It owns the agent's back end, what the agent has been shown in the turn, and its session.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, get_args

import trio
from attrs import evolve

from nunchi_actors import ports
from nunchi_actors.actors.messages import (
    Compose,
    Composed,
    Expand,
    HandedOver,
    Invoked,
    Noted,
    ObservationNote,
    ReviewSession,
    Shown,
    Spent,
    Took,
    freeze,
    thaw,
)
from nunchi_actors.actors.participant_session import SessionHold
from nunchi_actors.contract import Direction, Event, Page, Wake
from nunchi_actors.errors import BackendError, TurnError
from nunchi_actors.journal import RoomLog
from nunchi_actors.kernel import Address, Mailbox, attempt
from nunchi_actors.kernel.outside import lend_stack
from nunchi_actors.ports import MAX_EXPANSIONS, Action, Attachment, File, Propose, Turn, Usage
from nunchi_actors.rules.manners import Failure
from nunchi_actors.rules.packing import Packet
from nunchi_actors.rules.snapshot import shared_fields
from nunchi_actors.rules.vetting import vet


class ParticipantBackend(NamedTuple):
    """The parts of an agent that only the participant actor uses."""

    compose: ports.Participant
    sessions: ports.SessionStore | None
    read_attachments: ports.AttachmentReader | None
    media_hosts: frozenset[str]
    capabilities: tuple[Mapping[str, Any], ...]  # Their descriptions. It cannot perform any.


class Participant:
    def __init__(
        self,
        inbox: Mailbox[None],
        observation: Address[ObservationNote],
        log: RoomLog,
        backend: Callable[[], ParticipantBackend],
    ) -> None:
        self._inbox = inbox
        self._observation = observation
        self._log = log
        self._backend = backend
        self._services: LookServices | None = None  # Of the turn that is open.

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._inbox.serve(answer=self._answer, task_status=task_status)

    async def _answer(self, call: Compose | ReviewSession) -> Composed | Failure | None:
        backend = self._backend()
        if isinstance(call, ReviewSession):
            hold = SessionHold(backend.sessions, self._log)
            try:
                await attempt(hold.session)
            finally:
                hold.release()
            return None
        if self._services is None:
            hold = SessionHold(backend.sessions, self._log, call.request_id)
            self._services = LookServices(call, self._observation, hold)
            call.at_end(self._end_turn)
        services, began = self._services, trio.current_time()
        try:
            report = await attempt(
                lambda: _look(backend, services, call), call.settings.participant_seconds
            )
        finally:
            call.meter(Took("participant", trio.current_time() - began))
        return Failure.of(report) if isinstance(report, BackendError) else report

    def _end_turn(self) -> None:
        services, self._services = self._services, None
        assert services
        services.close()


async def _look(backend: ParticipantBackend, services: "LookServices", call: Compose) -> Composed:
    settings, view, hold = call.settings, call.view, services.hold
    services.show(view.packet)
    fields = shared_fields(view, call.request_id, settings.identity, settings.place)
    turn = Turn(
        wake=Wake(**fields, attention=call.attention),
        instructions=settings.instructions,
        services=services,
        new_event_ids=view.new_event_ids,
        facts=thaw(call.facts),
        draft=_with_operation(call.draft, thaw),
        capabilities=backend.capabilities,
        result=thaw(call.result),
        attachments=dict(view.packet.attachments),
        files=await _read_files(backend, call),
        session=await hold.session(),
    )
    call.meter(Invoked(call.attention.source))
    action = vet(await backend.compose(turn), services.shown, view.trigger_event_id)
    hold.was_shown(services.shown)
    return Composed(
        _with_operation(action, freeze),
        MappingProxyType(dict(services.attachments)),
        hold.pin if hold.has_fork else None,
    )


async def _read_files(backend: ParticipantBackend, call: Compose) -> tuple[File, ...]:
    read, attachments = backend.read_attachments, call.view.packet.attachments
    if read is None or not attachments:
        return ()
    held = lend_stack(call.at_end)
    files = await attempt(lambda: read(dict(attachments), backend.media_hosts, held))
    if isinstance(files, BackendError):
        call.meter(Noted("attachments-unread", files.detail))
        return ()
    return files


def _with_operation(action: Action | None, convert: Callable[[Any], Any]) -> Action | None:
    if isinstance(action, Propose):
        return evolve(action, operation=convert(action.operation))
    return action


class LookServices:
    """What stands behind the agent's `Turn`, so that no handle or cursor reaches a model."""

    def __init__(
        self, call: Compose, observation: Address[ObservationNote], hold: SessionHold
    ) -> None:
        self.hold = hold
        self.shown: dict[str, Event] = {}
        self.attachments: dict[str, tuple[Attachment, ...]] = {}
        self._call = call
        self._observation: Address[ObservationNote] | None = observation
        self._expansions = 0

    def close(self) -> None:
        self._observation = None
        self.hold.release()

    def show(self, packet: Packet, *, is_expansion: bool = False) -> None:
        events = {event.id: event for event in packet.events}
        self.shown.update(events)
        self.attachments.update(packet.attachments)
        self._call.meter(Shown(tuple(events), packet.byte_count, is_expansion))

    async def expand(
        self, direction: Direction, anchor_event_id: str | None, max_events: int | None
    ) -> Page:
        observation, call = self._while_open(), self._call
        anchor = call.view.trigger_event_id if anchor_event_id is None else anchor_event_id
        if max_events is None:
            max_events = call.settings.limits.continuation_events
        if self._expansions >= MAX_EXPANSIONS:
            raise TurnError(f"a turn may expand its context {MAX_EXPANSIONS} times, and no more")
        if not isinstance(anchor, str) or anchor not in self.shown:
            raise TurnError(f"the anchor {anchor!r} was not shown to the agent")
        if direction not in get_args(Direction) or type(max_events) is not int or max_events < 1:
            raise TurnError("expand takes before, after or around, and a max_events of 1 or more")
        self._expansions += 1
        packet = await observation.ask(Expand(anchor, direction, max_events, frozenset(self.shown)))
        self.show(packet, is_expansion=True)
        return Page(
            request_id=call.request_id,
            handle_id="turn",
            room_id=call.settings.place.id,
            continuity_scope_id=call.settings.place.continuity_scope_id,
            direction=direction,
            anchor_event_id=anchor,
            actors=dict(packet.actors),
            events=packet.events,
            coverage=packet.coverage,
        )

    def spend(self, usage: Usage) -> None:
        self._call.meter(Spent("participant", usage))

    def fork(self, session_id: str, fingerprint: str, *, resumed: bool) -> None:
        self._while_open()
        self.hold.fork(session_id, fingerprint, self.shown, resumed=resumed)

    def note(self, kind: str, detail: str) -> None:
        self._call.meter(Noted(kind, detail))

    def hand_over(self) -> None:
        """Record that the wake went to a program that does its own sending."""
        self._call.meter(HandedOver())

    def _while_open(self) -> Address[ObservationNote]:
        if self._observation is None:
            raise TurnError("the turn has ended")
        return self._observation
