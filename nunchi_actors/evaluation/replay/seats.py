"""Whose place a replayed agent takes in a log."""

from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from nunchi_actors.contract import Identity
from nunchi_actors.evaluation.logs import Log, LogError
from nunchi_actors.models.local.wording import fold

REGULAR_RESPONSES = 5


@frozen(eq=False)
class Seat:
    name: str
    identity: Identity
    room: str | None = None  # None is every room.
    only_labelled: bool = False


def seat_named(
    log: Log, name: str, more_names: Sequence[str] = (), actor_id: str | None = None
) -> Seat:
    """The seat of the person with this id or name, or of a newcomer if the log has none."""
    # A configured Discord agent is "discord:actor:1", and an export knows it as "1".
    ids = (actor_id, actor_id.rpartition(":")[2]) if actor_id else ()
    matches = (_actors_called(log, one) for one in (*ids, name, *more_names))
    found = next(filter(None, matches), [name])
    if len(found) > 1:
        listed = ", ".join(found[:5])
        raise LogError(f"{len(found)} people are called {name}; give one's id to --as: {listed}")
    return Seat(name, _identity(log, name, found[0], more_names))


def regulars(log: Log, responses: int = REGULAR_RESPONSES) -> list[Seat]:
    """A seat for each person in each room where they answered others often enough to measure."""
    answers = Counter(
        (room, message.author_id)
        for room, message in log.messages()
        if (room, message.id) in log.labels.responses
    )
    return [
        Seat(name, _identity(log, name, actor_id), room, only_labelled=True)
        for (room, actor_id), count in answers.items()
        if count >= responses
        for name in [next(iter(log.names[actor_id]), actor_id)]
    ]


def _actors_called(log: Log, name: str) -> list[str]:
    """An id goes before a name, and exact spelling before any case."""
    if name in log.names:
        return [name]
    folded = fold(name).strip().removeprefix("@")
    return [id for id, names in log.names.items() if name in names] or [
        id for id, names in log.names.items() if folded in (fold(n).strip() for n in (id, *names))
    ]


def _identity(log: Log, name: str, actor_id: str, more_names: Sequence[str] = ()) -> Identity:
    names = (*log.names.get(actor_id, ()), *more_names, name)
    return Identity(participant_id=name, actor_id=actor_id, names=tuple(dict.fromkeys(names)))
