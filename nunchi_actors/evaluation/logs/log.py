"""A chat log in the terms of the runtime, whatever it was exported from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, NamedTuple

from attrs import Factory, define, evolve

from nunchi_actors.contract import Actor, ContractError, Event, Message, Place, RoomKind
from nunchi_actors.errors import NunchiError
from nunchi_actors.rules.entries import Entry, make_entry
from nunchi_actors.rules.packing import contradicting
from nunchi_actors.transports.lines import BadLine

MAX_EVENTS = 500_000  # Each takes about 1 KiB of memory, however short its text.
_LISTED_PROBLEMS = 10

Key = tuple[str, str]  # A room's id and an event's. Event ids repeat between rooms.


class LogError(NunchiError):
    """The file cannot be read as a chat log."""


class Record(NamedTuple):
    room: str
    entry: Entry
    change: Literal["add", "edit", "delete"] = "add"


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
    format: str
    platform: str
    records: list[Record] = Factory(list)
    places: dict[str, Place] = Factory(dict)
    names: dict[str, dict[str, None]] = Factory(lambda: defaultdict(dict))  # By actor, in order.
    labels: Labels = Factory(Labels)
    has_dates: bool = True  # False if the log gave only the time of day.
    _entries: dict[Key, Entry] = Factory(dict)
    _problems: list[str] = Factory(list)
    _problem_count: int = 0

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
        if len(self._entries) >= MAX_EVENTS:
            raise LogError(
                f"it is too large: the limit is {MAX_EVENTS:,} events;"
                " export fewer days or channels, or split it"
            )
        entry = self._entries[room, event.id] = make_entry(event, actors, received_at=0)[0]
        self.records.append(Record(self.room(room), entry))
        for member in entry.cast:
            self.name(member.id, member.actor.display_name)
        if isinstance(event, Message) and event.reply_to_event_id and self.labels.annotated is None:
            self.labels.answered_by[room, event.reply_to_event_id].add(event.author_id)
            self.labels.responses.add((room, event.id))

    def edit(self, room: str, message: Message, actors: Mapping[str, Actor]) -> None:
        if (room, message.id) in self._entries:
            self.records.append(Record(room, make_entry(message, actors, received_at=0)[0], "edit"))

    def delete(self, room: str, event_id: str) -> None:
        if entry := self._entries.get((room, event_id)):
            self.records.append(Record(room, entry, "delete"))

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
        for room, entry, change in self.records:
            if change == "add" and isinstance(entry.event, Message):
                yield room, entry.event

    def oldest_first(self) -> list[Key]:
        """The messages by date, since an export lists one room after another."""
        arrivals = {
            (room, entry.event.id): entry.received_at
            for room, entry, change in self.records
            if change == "add" and isinstance(entry.event, Message)
        }
        return sorted(arrivals, key=arrivals.__getitem__) if self.has_dates else list(arrivals)

    @contextmanager
    def reading(self, where: str) -> Iterator[None]:
        """One item of the file. If it cannot be used, that is noted and the rest is read."""
        try:
            yield
        except (BadLine, ContractError) as error:
            self.note(f"{where} skipped: {error}")

    def note(self, problem: str) -> None:
        self._problem_count += 1
        if len(self._problems) < _LISTED_PROBLEMS:
            self._problems.append(problem)

    @property
    def problems(self) -> list[str]:
        unlisted = self._problem_count - len(self._problems)
        return self._problems + ([f"and {unlisted:,} more problems"] if unlisted else [])
