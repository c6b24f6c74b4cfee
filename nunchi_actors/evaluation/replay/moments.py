"""Walking a log as a live room would see it, with the runtime's own window and snapshots."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from attrs import Factory, frozen

from nunchi_actors.contract import AttentionRequest, Message
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.ports import Limits
from nunchi_actors.rules.facts import room_facts
from nunchi_actors.rules.snapshot import shared_fields, take_view
from nunchi_actors.rules.window import Slot, Window

from .seats import Seat

RECENT_MESSAGES = 10


@frozen
class Moment:
    """One message for one seat to judge. Only the request is for attention to see."""

    seat: Seat
    room: str
    message: Message
    request: AttentionRequest
    is_mention: bool
    spoke_recently: bool
    is_silent: bool  # The agent has no post in the snapshot.
    was_answered: bool | None  # By the seat's real occupant. None if the log does not say.


@frozen
class Viewer:
    """How an agent looks at a room."""

    limits: Limits = Factory(Limits)
    instructions: str = ""
    has_facts: bool = False


def moments(
    log: Log,
    seats: Sequence[Seat],
    viewer_of: Callable[[Seat], Viewer] = lambda _: Viewer(),
    is_wanted: Callable[[Seat, str, Message], bool] = lambda *_: True,
) -> Iterator[Moment]:
    """Every message by somebody else, for every seat, in the order of the log."""
    by_room = _by_room(seats)
    records_left = Counter(record.room for record in log.records)
    rooms: dict[str, list[tuple[Seat, Window]]] = {}
    for room, entry, change in log.records:
        if room not in rooms:
            seated = by_room[None] + by_room[room]
            rooms[room] = [(seat, Window(seat.identity, viewer_of(seat).limits)) for seat in seated]
        event = entry.event
        for seat, window in rooms[room]:
            if change == "delete":
                window.remove(event.id)
            elif change == "edit":
                window.replace(entry)
            else:
                slot = window.add(entry, is_news=True)
                if (
                    isinstance(event, Message)
                    and _is_judged(log, seat, room, event)
                    and is_wanted(seat, room, event)
                ):
                    yield _moment(log, seat, room, event, window, slot, viewer_of(seat))
        records_left[room] -= 1
        if not records_left[room]:
            del rooms[room]


def count_moments(
    log: Log, seats: Sequence[Seat], is_wanted: Callable[[Seat, str, Message], bool]
) -> int:
    by_room = _by_room(seats)
    return sum(
        _is_judged(log, seat, room, message) and is_wanted(seat, room, message)
        for room, message in log.messages()
        for seat in by_room[None] + by_room[room]
    )


def was_answered(log: Log, seat: Seat, room: str, message: Message) -> bool | None:
    if not log.labels.covers(key := (room, message.id)):
        return None
    return seat.identity.actor_id in log.labels.answered_by.get(key, ())


def _by_room(seats: Sequence[Seat]) -> dict[str | None, list[Seat]]:
    by_room: dict[str | None, list[Seat]] = defaultdict(list)
    for seat in seats:
        by_room[seat.room].append(seat)
    return by_room


def _is_judged(log: Log, seat: Seat, room: str, message: Message) -> bool:
    if seat.only_labelled and not log.labels.covers((room, message.id)):
        return False
    return message.author_id != seat.identity.actor_id


def _moment(
    log: Log, seat: Seat, room: str, message: Message, window: Window, slot: Slot, viewer: Viewer
) -> Moment:
    view = take_view(window, slot, since=slot.position - 1)
    place, now = log.places[room], slot.entry.received_at
    request = AttentionRequest(
        **shared_fields(view, f"replay-{slot.position}", seat.identity, place),
        instructions=viewer.instructions,
        new_event_ids=view.new_event_ids,
        facts=room_facts(window, view, now) if viewer.has_facts and now else {},
    )
    me = seat.identity.actor_id
    earlier = (slot.entry.event for slot in islice(window.newest_first(), 1, None))
    recent = islice((event for event in earlier if isinstance(event, Message)), RECENT_MESSAGES)
    return Moment(
        seat,
        room,
        message,
        request,
        is_mention=place.kind == "direct" or window.addresses_self(message),
        spoke_recently=me in [event.author_id for event in recent],
        is_silent=me not in [e.author_id for e in request.events if isinstance(e, Message)],
        was_answered=was_answered(log, seat, room, message),
    )
