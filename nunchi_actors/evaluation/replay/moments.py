"""Walking a log as a live room would see it, with the runtime's own window and snapshots."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from attrs import Factory, evolve, frozen

from nunchi_actors.contract import AttentionRequest, Message
from nunchi_actors.evaluation.logs import Log, Record
from nunchi_actors.ports import EDITED_SUFFIX, Limits
from nunchi_actors.rules.entries import make_entry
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
    for record in log.records:
        room = record.room
        if room not in rooms:
            seated = by_room[None] + by_room[room]
            rooms[room] = [(seat, Window(seat.identity, viewer_of(seat).limits)) for seat in seated]
        for seat, window in rooms[room]:
            slot = _apply(record, window)
            if (
                slot
                and (message := _to_judge(log, seat, record))
                and is_wanted(seat, room, message)
            ):
                yield _moment(log, seat, room, message, window, slot, viewer_of(seat))
        records_left[room] -= 1
        if not records_left[room]:
            del rooms[room]


def count_moments(
    log: Log, seats: Sequence[Seat], is_wanted: Callable[[Seat, str, Message], bool]
) -> int:
    by_room = _by_room(seats)
    return sum(
        is_wanted(seat, record.room, message)
        for record in log.records
        for seat in by_room[None] + by_room[record.room]
        if (message := _to_judge(log, seat, record))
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


def _apply(record: Record, window: Window) -> Slot | None:
    """The slot of a new event. An edit or a delete also reaches the event that an edit derived."""
    if record.change == "add":
        is_seen = record.reaches(window.identity.actor_id)
        return window.add(record.entry, is_news=True) if is_seen else None
    event = record.entry.event
    for event_id in (event.id, event.id + EDITED_SUFFIX):
        if not (old := window.get(event_id)):
            continue
        if record.change == "delete":
            window.remove(event_id)
        else:
            edited = evolve(event, id=event_id, timestamp=old.entry.event.timestamp)
            actors = {member.id: member.actor for member in record.entry.cast}
            window.replace(make_entry(edited, actors, old.entry.received_at)[0])
    return None


def _to_judge(log: Log, seat: Seat, record: Record) -> Message | None:
    message, me = record.new_message, seat.identity.actor_id
    if message is None or message.author_id == me or not record.reaches(me):
        return None
    is_unlabelled = seat.only_labelled and not log.labels.covers((record.room, message.id))
    return None if is_unlabelled else message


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
