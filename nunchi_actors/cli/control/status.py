"""`status`: what the running process is doing now."""

from collections.abc import Iterator, Mapping
from typing import Any

from nunchi_actors.cli.options import (
    AsJson,
    ConfigPath,
    ConfigPin,
    OnlyAgent,
    OnlyRoom,
    StateDirectory,
)
from nunchi_actors.cli.output import Fact, labelled, say, say_json
from nunchi_actors.cli.phrases import count, moment, scope
from nunchi_actors.operator.client import ask

from .locating import find_process

_LISTED_ROOMS = 40


def status(
    as_json: AsJson = False,
    agent: OnlyAgent = None,
    room: OnlyRoom = None,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Show the running process: its transports, rooms and pauses."""
    from nunchi_actors.contract import seconds_of

    state = ask(find_process(config, config_sha256, state_directory), "status", agent=agent)
    for key in ("rooms", "quarantined", "pauses"):
        state[key] = [
            row
            for row in state[key]
            if (agent is None or row["agent"] in (None, agent))
            and (room is None or row["room"] in (None, room))
        ]
    if as_json:
        say_json([state])
        return
    since = moment(seconds_of(state["started_at"]) or 0)
    health = "healthy" if state["healthy"] else "NOT healthy"
    say(labelled(f"Running since {since} as process {state['pid']}: {health}", _facts(state)))


def _facts(state: Mapping[str, Any]) -> Iterator[Fact]:
    if state["agents"]:
        yield "agents", ", ".join(state["agents"])
    if state["journal_failure"]:
        yield "journal", f"failing: {state['journal_failure']}"
    for transport in state["transports"]:
        link = "connected" if transport["connected"] else "down"
        yield "transport", ": ".join(filter(None, (transport["name"], link, transport["detail"])))
    for order in state["pauses"]:
        yield "paused" if order["paused"] else "resumed", scope(order["agent"], order["room"])
    if waiting := state["waiting_approvals"]:
        yield "approvals", f"{waiting} waiting; `nunchi-trio approvals` shows them"
    for room in state["quarantined"]:
        yield "quarantined", f"{scope(room['agent'], room['room'])}: {room['reason']}"
    rooms = sorted(state["rooms"], key=lambda room: not room["busy"])
    for room in rooms[:_LISTED_ROOMS]:
        activity = "paused" if room["paused"] else "busy" if room["busy"] else "idle"
        yield "room", f"{scope(room['agent'], room['room'])}: {activity}"
    if len(rooms) > _LISTED_ROOMS:
        yield "", f"and {count(len(rooms) - _LISTED_ROOMS, 'more room')}; --json lists all"
    elif not rooms:
        yield "rooms", "none is awake; a room wakes with its next event"
    yield from _restarts(state["tree"], ())


def _restarts(node: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[Fact]:
    path = (*above, node["name"])
    if node["restarts"] and node["last_error"]:
        times = count(node["restarts"], "time")
        yield "restarted", f"{' / '.join(path[1:])}, {times}; last after {node['last_error']}"
    for child in node["children"]:
        yield from _restarts(child, path)
