"""Holds a chat log as the runtime's events, with its labels and what could not be read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, NamedTuple

from attrs import Factory, define, evolve

from nunchi_actors.contract import Actor, ContractError, Event, Message, Place, RoomKind
from nunchi_actors.errors import NunchiError
from nunchi_actors.ports import EDITED_SUFFIX
from nunchi_actors.rules.entries import UNKNOWN, Entry, make_entry
from nunchi_actors.rules.packing import contradicting
from nunchi_actors.rules.text import shorten
from nunchi_actors.transports.lines import BadLine

_LISTED = 10  # Problems, and kinds. The rest are only counted.

MAX_EVENTS = 500_000  # Each takes about 1 KiB of memory, however short its text.

Key = tuple[str, str]  # A room's id and an event's. Event ids repeat between rooms.


class Omissions:
    """Records what a reader did not take from a file, so that nothing is dropped unsaid."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self._problems: list[str] = []
        self._problem_count = 0

    @contextmanager
    def reading(self, where: str) -> Iterator[None]:
        """Guard the reading of one item. If it cannot be used, note that and carry on."""
        try:
            yield
        except (BadLine, ContractError) as error:
            self.note(f"{where} skipped: {error}")

    def note(self, problem: str) -> None:
        self._problem_count += 1
        if len(self._problems) < _LISTED:
            self._problems.append(problem)

    def leave_out(self, kind: str) -> None:
        """Count a sound item that is not talk, or whose type the reader does not know."""
        kind = shorten(kind, 40)
        is_listed = kind in self.left_out or len(self.left_out) < _LISTED
        self.left_out[kind if is_listed else "other kinds"] += 1

    @property
    def problems(self) -> list[str]:
        unlisted = self._problem_count - len(self._problems)
        return self._problems + ([f"and {unlisted:,} more problems"] if unlisted else [])

    @property
    def left_out_phrase(self) -> str:
        """The counts of what was left out, or an empty string if nothing was."""
        kinds = ", ".join(f"{kind} ({number:,})" for kind, number in self.left_out.most_common())
        return kinds and f"left out: {kinds}"


class LogError(NunchiError):
    """The file cannot be read as a chat log."""


class Record(NamedTuple):
    """One new, edited or deleted event in a room of the log."""

    room: str
    entry: Entry
    change: Literal["add", "edit", "delete"] = "add"
    only_for: frozenset[str] | None = None  # Actor ids, on the event that an edit derives for them.

    @property
    def new_message(self) -> Message | None:
        event = self.entry.event
        return event if self.change == "add" and isinstance(event, Message) else None

    def reaches(self, actor_id: str) -> bool:
        return self.only_for is None or actor_id in self.only_for


@define
class Labels:
    """Who answered what. It stays apart from the events, so that attention cannot see it."""

    answered_by: dict[Key, set[str]] = Factory(lambda: defaultdict(set))
    responses: set[Key] = Factory(set)  # Messages that answer somebody else.
    annotated: set[Key] | None = None  # None if the links come from the platform itself.

    def covers(self, key: Key) -> bool:
        return self.annotated is None or key in self.annotated


@define
class Log:
    """A chat log in the terms of the runtime, whatever it was exported from."""

    format: str
    platform: str
    records: list[Record] = Factory(list)
    places: dict[str, Place] = Factory(dict)
    names: dict[str, dict[str, None]] = Factory(lambda: defaultdict(dict))  # By actor, in order.
    labels: Labels = Factory(Labels)
    has_dates: bool = True  # False if the log gave only the time of day.
    omissions: Omissions = Factory(Omissions)
    _entries: dict[Key, Entry] = Factory(dict)  # As last edited.
    _deleted: set[Key] = Factory(set)
    _told_by_edit: dict[Key, set[str]] = Factory(lambda: defaultdict(set))

    def room(self, room_id: str, name: str | None = None, kind: RoomKind | None = None) -> str:
        if room_id not in self.places:
            scope = f"{self.platform}:room:{room_id}"
            self.places[room_id] = Place(
                platform=self.platform, id=room_id, continuity_scope_id=scope, name=name, kind=kind
            )
        return room_id

    def add(self, room: str, event: Event, actors: Mapping[str, Actor]) -> None:
        if (room, event.id) in self._entries:
            raise BadLine(f"the id {event.id} has already been used in this room")
        entry = self._entries[room, event.id] = make_entry(event, actors, received_at=0)[0]
        self._append(Record(room, entry))
        for member in entry.cast:
            self.name(member.id, member.actor.display_name)
        if isinstance(event, Message) and event.reply_to_event_id and self.labels.annotated is None:
            self.labels.answered_by[room, event.reply_to_event_id].add(event.author_id)
            self.labels.responses.add((room, event.id))

    def edit(self, room: str, message: Message, actors: Mapping[str, Actor]) -> None:
        """Record an edit. As in a live room, it is also news, once, to those it newly mentions."""
        key = (room, message.id)
        before = self._entries.get(key)
        if key in self._deleted or not (before or message.mentioned_actor_ids):
            self.omissions.leave_out("edit of an absent message")
            return
        actors = _with_earlier_cast(actors, before)
        entry = self._entries[key] = make_entry(message, actors, received_at=0)[0]
        self._append(Record(room, entry, "edit"))
        mentioned_before = getattr(before.event, "mentioned_actor_ids", ()) if before else ()
        told = self._told_by_edit[key]
        if newly := frozenset(message.mentioned_actor_ids).difference(mentioned_before, told):
            told |= newly
            derived = evolve(message, id=message.id + EDITED_SUFFIX, timestamp=None)
            self._append(Record(room, make_entry(derived, actors, received_at=0)[0], "add", newly))

    def delete(self, room: str, event_id: str) -> None:
        self._deleted.add((room, event_id))
        if entry := self._entries.get((room, event_id)):
            self._append(Record(room, entry, "delete"))
        else:
            self.omissions.leave_out("delete of an absent message")

    def set_arrivals(self) -> None:
        """Let each event arrive at its timestamp, or with its neighbour if that is no guide."""
        by_room: dict[str, list[int]] = defaultdict(list)
        for index, record in enumerate(self.records):
            by_room[record.room].append(index)
        for indices in by_room.values():
            stamps = [self.records[index].entry.stamped_at for index in indices]
            for doubtful in contradicting(stamps):
                stamps[doubtful] = None
            now = next(filter(None, stamps), 0)
            for index, stamp in zip(indices, stamps, strict=True):
                now, record = stamp or now, self.records[index]
                self.records[index] = record._replace(entry=evolve(record.entry, received_at=now))

    def name(self, actor_id: str, *names: str | None) -> None:
        self.names[actor_id].update(dict.fromkeys(name for name in names if name))

    def messages(self) -> Iterator[tuple[str, Message]]:
        """Yield each message with its room, as it was first posted."""
        for record in self.records:
            if record.only_for is None and (message := record.new_message):
                yield record.room, message

    def oldest_first(self) -> list[Key]:
        """List all that can be judged by date, since an export lists one room after another."""
        arrivals = {
            (record.room, message.id): record.entry.received_at
            for record in self.records
            if (message := record.new_message)
        }
        return sorted(arrivals, key=arrivals.__getitem__) if self.has_dates else list(arrivals)

    def _append(self, record: Record) -> None:
        if len(self.records) >= MAX_EVENTS:
            raise LogError(
                f"it is too large: the limit is {MAX_EVENTS:,} events;"
                " export fewer days or channels, or split it"
            )
        self.room(record.room)
        self.records.append(record)


def _with_earlier_cast(actors: Mapping[str, Actor], before: Entry | None) -> dict[str, Actor]:
    earlier = {member.id: member.actor for member in before.cast} if before else {}
    return earlier | {id: actor for id, actor in actors.items() if actor != UNKNOWN}
