"""Whose places the agents take in a replayed log, and which of its messages they judge."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import typer
from attrs import frozen

from nunchi_actors.config import (
    AgentConfig,
)
from nunchi_actors.contract import Message
from nunchi_actors.errors import NunchiError
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.evaluation.replay import seats
from nunchi_actors.evaluation.replay.judging import Judge
from nunchi_actors.evaluation.replay.moments import Viewer
from nunchi_actors.evaluation.replay.seats import Seat
from nunchi_actors.rules.keys import nearest

from .judges import Judges


@frozen
class Seating:
    judges: dict[Seat, Judge]
    viewers: dict[Seat, Viewer]
    labels: dict[Seat, str]  # What the summary calls each seat's judge.
    newcomers: dict[Seat, str]  # A note on each seat that has no lines in the log.
    is_pooled: bool


def seat_agents(
    log: Log, judges: Judges, names: Sequence[str] | None, *, regulars: bool
) -> Seating:
    if regulars:
        seated = dict.fromkeys(seats.regulars(log), judges.agents[0])
        if not seated:
            least = seats.REGULAR_RESPONSES
            raise NunchiError(f"nobody in this log has {least} linked replies in a room; use --as")
    else:
        names = names or [agent.id for agent in judges.agents]
        seated = dict(_seat(log, judges, name) for name in dict.fromkeys(names))
    return Seating(
        {seat: judges.by_agent[agent.id] for seat, agent in seated.items()},
        {seat: _viewer(agent) for seat, agent in seated.items()},
        {seat: _label(agent) for seat, agent in seated.items()},
        dict(_newcomers(log, seated)),
        is_pooled=regulars,
    )


def choose_messages(
    log: Log, rooms: Sequence[str] | None, last: int | None
) -> Callable[[Seat, str, Message], bool]:
    """Which messages are judged. The others are still context."""
    chosen = {room for name in rooms or () for room in _rooms_called(log, name)} or log.places
    if last is None:
        return lambda seat, room, message: room in chosen
    keys = set([key for key in log.oldest_first() if key[0] in chosen][-last:])
    return lambda seat, room, message: (room, message.id) in keys


def _rooms_called(log: Log, name: str) -> list[str]:
    spellings = {name, name.removeprefix("#")}
    if found := [id for id, place in log.places.items() if spellings & {id, place.name}]:
        return found
    known = [place.name or place.id for place in log.places.values()]
    listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
    raise typer.BadParameter(f"the log has no {name!r}, but {listed}", param_hint="--room")


def _seat(log: Log, judges: Judges, name: str) -> tuple[Seat, AgentConfig]:
    """A name that is a configured agent's brings its other names. Any other borrows the first."""
    folded, agent, aliases = name.casefold(), judges.agents[0], list[str]()
    for other in judges.agents:
        if folded in map(str.casefold, (other.id, *other.names)):
            agent, aliases = other, [*other.names, other.id]
            break
    seat = seats.seat_named(log, name, aliases, actor_id=agent.actor_id if aliases else None)
    return seat, agent


def _newcomers(log: Log, seated: Iterable[Seat]) -> Iterator[tuple[Seat, str]]:
    """An agent may be tried before it has joined, so a mistyped name can only be pointed out."""
    authors = {message.author_id for _, message in log.messages()}
    for seat in seated:
        if seat.identity.actor_id not in authors:
            name = seat.name
            guess = nearest(name, [known for names in log.names.values() for known in names])
            is_other = guess and guess.casefold() != name.casefold()
            hint = f" Did you mean --as {guess}?" if is_other else ""
            yield seat, f"{name} wrote nothing in this log, and sits in it as a newcomer.{hint}"


def _viewer(agent: AgentConfig) -> Viewer:
    return Viewer(agent.limits, agent.instructions, bool(agent.manners and agent.manners.facts))


def _label(agent: AgentConfig) -> str:
    if agent.attention is None:
        return "off"
    if agent.attention.kind == "local":
        threshold = agent.attention.settings.threshold
        return "local" if threshold == "default" else f"local, {threshold}"
    return f"local, then {agent.attention.label}" if agent.local_gate else agent.attention.label
