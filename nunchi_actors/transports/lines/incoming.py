"""What a line can ask for."""

from collections.abc import Mapping

from attrs import frozen

from nunchi_actors.contract import Actor, Event, Message

DEFAULT_ROOM = "main"


class BadLine(ValueError):
    """Why a line cannot be used, and as much of its address as could be read."""

    room: str = DEFAULT_ROOM
    event_id: str | None = None


@frozen
class Observe:
    room: str
    event: Event
    actors: Mapping[str, Actor]
    warning: str = ""


@frozen
class Edit:
    room: str
    event: Message
    actors: Mapping[str, Actor]
    warning: str = ""


@frozen
class Delete:
    room: str
    event_id: str


@frozen
class Stop:
    room: str


Incoming = Observe | Edit | Delete | Stop
