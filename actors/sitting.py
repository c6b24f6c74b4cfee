"""What the host holds for one turn: what the agent was shown, and all that is provisional."""

from contextlib import ExitStack
from typing import Self, TypeVar, get_args

from nunchi_actors.actors.continuation import Continuation
from nunchi_actors.actors.messages import Expand, ObservationNote
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import Direction, Event, HostBody, HostReceipt, Page
from nunchi_actors.errors import TurnError
from nunchi_actors.journal import TurnLog
from nunchi_actors.kernel import Call, Mailbox
from nunchi_actors.ports import MAX_EXPANSIONS, Attachment, Usage
from nunchi_actors.rules.packing import Packet

Look = TypeVar("Look")


class Sitting:
    """Also the `TurnServices` behind the agent's `Turn`, so no handle or cursor reaches a model."""

    def __init__(self, seat: Seat, observation: Mailbox[ObservationNote]) -> None:
        self.log = TurnLog(seat.log)
        self.held = ExitStack()
        self.continuation = self.held.enter_context(
            Continuation(seat.sessions, seat.log, self.log.request_id)
        )
        self.shown: dict[str, Event] = {}
        self.attachments: dict[str, tuple[Attachment, ...]] = {}
        self._seat = seat
        self._observation: Mailbox[ObservationNote] | None = observation
        self._looked_at = -1
        self._bytes = 0
        self._expansions = 0
        self._is_receipted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._observation = None
        self.held.close()

    async def look(self, call: Call[Look]) -> Look:
        observation = self._while_open()
        view = await observation.ask(call)
        self._looked_at = observation.handled
        return view

    @property
    def is_current(self) -> bool:
        """Nothing has come to the room since the last look, so there is nothing to ask about."""
        return self._while_open().told == self._looked_at

    def show(self, packet: Packet) -> None:
        self.shown.update({event.id: event for event in packet.events})
        self.attachments.update(packet.attachments)
        self._bytes += packet.byte_count

    def count_as_judged(self, event_ids: tuple[str, ...]) -> None:
        """So that `why` finds this turn for news that only the agent saw."""
        judged = (*self.log.measures["new_event_ids"], *event_ids)
        self.log.measures["new_event_ids"] = tuple(dict.fromkeys(judged))

    def take_receipt(self) -> HostReceipt | None:
        """The participant-host receipt, once, and only if the agent was invoked."""
        source = self.log.measures.get("wake_source")
        if source is None or self._is_receipted:
            return None
        self._is_receipted = True
        body = HostBody(
            wake_source=source,
            packet_event_count=len(self.shown),
            packet_byte_count=self._bytes,
            delivered_event_ids=tuple(self.shown),
            expansion_calls=self._expansions,
            invoked=True,
            outcome="silent" if self.log.outcome == "silent" else "unknown",
        )
        return HostReceipt(request_id=self.log.request_id, body=body)

    async def expand(
        self, direction: Direction, anchor_event_id: str | None, max_events: int | None
    ) -> Page:
        observation, place = self._while_open(), self._seat.place
        anchor = self.log.trigger_event_id if anchor_event_id is None else anchor_event_id
        if max_events is None:
            max_events = self._seat.agent.limits.continuation_events
        if self._expansions >= MAX_EXPANSIONS:
            raise TurnError(f"a turn may expand its context {MAX_EXPANSIONS} times, and no more")
        if not isinstance(anchor, str) or anchor not in self.shown:
            raise TurnError(f"the anchor {anchor!r} was not shown to the agent")
        if direction not in get_args(Direction) or type(max_events) is not int or max_events < 1:
            raise TurnError("expand takes before, after or around, and a max_events of 1 or more")
        self._expansions += 1
        packet = await observation.ask(Expand(anchor, direction, max_events, self.shown))
        self.show(packet)
        return Page(
            request_id=self.log.request_id,
            handle_id="turn",
            room_id=place.id,
            continuity_scope_id=place.continuity_scope_id,
            direction=direction,
            anchor_event_id=anchor,
            actors=packet.actors,
            events=packet.events,
            coverage=packet.coverage,
        )

    def spend(self, usage: Usage) -> None:
        self.log.spend("participant", usage)

    def fork(self, session_id: str, fingerprint: str, *, resumed: bool) -> None:
        self._while_open()
        self.continuation.fork(session_id, fingerprint, self.shown, resumed=resumed)

    def note(self, kind: str, detail: str) -> None:
        self.log.note(kind, detail)

    def _while_open(self) -> Mailbox[ObservationNote]:
        if self._observation is None:
            raise TurnError("the turn has ended")
        return self._observation
