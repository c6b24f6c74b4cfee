"""`stop`, `pause` and `resume`, which differ only in the word that they send."""

from collections.abc import Callable
from typing import Annotated

import typer

from nunchi_actors.cli.options import (
    AsJson,
    ConfigPath,
    ConfigPin,
    OnlyAgent,
    OnlyRoom,
    StateDirectory,
)
from nunchi_actors.cli.output import complain, say, say_json
from nunchi_actors.cli.phrases import count, scope
from nunchi_actors.operator.client import ask

from .locating import find_process

_Room = Annotated[str | None, typer.Argument(metavar="[ROOM]", help="The same as --room.")]


def _command(name: str, summary: str, report: str) -> Callable[..., None]:
    def steer(
        which: _Room = None,
        room: OnlyRoom = None,
        agent: OnlyAgent = None,
        as_json: AsJson = False,
        config: ConfigPath = None,
        config_sha256: ConfigPin = None,
        state_directory: StateDirectory = None,
    ) -> None:
        if None not in (which, room) and which != room:
            raise typer.BadParameter("name one room at a time", param_hint="--room")
        room = which if room is None else room
        result = ask(
            find_process(config, config_sha256, state_directory), name, agent=agent, room=room
        )
        if as_json:
            say_json([{"command": name, "agent": agent, "room": room, **result}])
        else:
            busy = count(result["busy_rooms"], "room")
            say([report.format(scope=scope(agent, room), busy=busy)])
        if not result["room_is_known"]:
            complain(
                f"warning: no room {room} is configured, or awake just now, so check the id:"
                " `status` and `turns` show them"
            )

    steer.__name__, steer.__doc__ = name, summary
    return steer


stop = _command(
    "stop",
    "Cancel the work in flight, but keep the process running.",
    "stopped {scope}; {busy} had work in flight",
)
pause = _command(
    "pause",
    "Stop, and start no turn until `resume`, even after a restart.",
    "paused {scope}; until `resume`, messages are kept as context only",
)
resume = _command("resume", "Undo `pause`.", "resumed {scope}")
