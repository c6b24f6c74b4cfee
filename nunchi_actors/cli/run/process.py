"""A configuration, running: the runtime, its transports, and the operator's view of it."""

import logging
import os
from collections.abc import Iterator
from functools import partial

import trio
import typer
from attrs import evolve

import nunchi_actors as nunchi
from nunchi_actors.cli.options import command_for
from nunchi_actors.cli.output import exit_code
from nunchi_actors.cli.phrases import decision_line, scope
from nunchi_actors.cli.signals import run_until_signalled
from nunchi_actors.cli.stderr_log import logging_to_stderr
from nunchi_actors.config import Assembly, Config, assemble
from nunchi_actors.config.rooms import Rooms, check_room, rooms_of
from nunchi_actors.errors import NunchiError
from nunchi_actors.journal import TurnRecord
from nunchi_actors.operator.control import ControlSocket
from nunchi_actors.transports.terminal import USAGE

from .console import ConsoleOptions
from .links import TOKEN_VARIABLES

logger = logging.getLogger(__name__)

_TROUBLE = frozenset({"failed", "unavailable", "unknown", "timed-out", "error"})


def serve(
    config: Config, web: ConsoleOptions, *, verbose: bool = False, json_logs: bool = False
) -> None:
    if web:
        secrets = config.other_transport_secrets.union(TOKEN_VARIABLES.values())
        config = evolve(config, other_transport_secrets=secrets)
    with logging_to_stderr(config, verbose=verbose, as_json=json_logs):
        try:
            assembly = assemble(config, os.environ)
            if web.rooms and config.path is None and _has_terminal(assembly):
                assembly = evolve(assembly, transports=())  # The console's room takes its place.
            run_until_signalled(partial(_run, config, assembly, web, json_logs))
        except NunchiError as error:
            if not json_logs:
                raise
            logger.error("%s", error)  # Whatever reads this log expects JSON to the end.
            raise typer.Exit(exit_code(error)) from None


async def _run(config: Config, assembly: Assembly, web: ConsoleOptions, json_logs: bool) -> None:
    async with nunchi.open_runtime(
        config.state_directory, on_turn=_show, retention_days=config.retention_days
    ) as runtime:
        for line in _introduction(config, assembly):
            logger.info("%s", line)
        rooms = _rooms(config, assembly, web)
        control = ControlSocket(
            runtime,
            config.state_directory,
            list(rooms),
            transports=assembly.transports,
            check_room=partial(check_room, rooms),
        )
        await runtime.start_service("control", control)
        if any(agent.participant.kind == "mcp" for agent in config.agents):
            from nunchi_actors.operator.mcp.seats import McpSeats

            seats = McpSeats(runtime, config.state_directory, assembly.agents)
            await runtime.start_service("mcp", seats)
        for order in runtime.statistics().pauses:
            if order.paused:
                paused = scope(order.agent, order.room)
                resume = command_for("resume", config.state_directory)
                logger.warning("still paused: %s; `%s` ends that", paused, resume)
        if web:
            await web.start(runtime, assembly, json_logs=json_logs)
        for transport in assembly.transports:
            await runtime.attach(transport)
        if down := [link.name for link in runtime.statistics().transports if not link.connected]:
            logger.info("started; waiting for %s", ", ".join(down))
            await runtime.wait_connected()
        logger.info("ready%s", f". {USAGE}" if _has_terminal(assembly) else "")
        if web:
            await trio.sleep_forever()
        await runtime.wait_finished()
        await runtime.flush()


def _rooms(config: Config, assembly: Assembly, web: ConsoleOptions) -> dict[str, Rooms]:
    """By agent id, with the console's room."""
    own = {a.id: rooms_of(a, config) if assembly.transports else Rooms() for a in config.agents}
    return {id: evolve(rooms, listed=rooms.listed | web.rooms) for id, rooms in own.items()}


def _show(turn: TurnRecord) -> None:
    is_trouble = turn.outcome in _TROUBLE or turn.disposition == "ERROR"
    level = logging.WARNING if is_trouble else logging.INFO
    logger.log(level, "%s", decision_line(turn), extra={"turn": turn})


def _introduction(config: Config, assembly: Assembly) -> Iterator[str]:
    yield from config.notices
    for agent in config.agents:
        attention = agent.attention.label if agent.attention else "off"
        transport = agent.transport.kind if assembly.transports else "web"
        yield (
            f"{agent.id}: transport {transport}, attention {attention},"
            f" participant {agent.participant.label}"
        )
    if any(agent.participant.kind == "embedded" for agent in config.agents):
        yield (
            "the embedded model is very small, and often wrong. For a better one, run with"
            " --model anthropic:NAME, or --model openai:NAME with --base-url for a local server"
        )
    why = command_for("why", config.state_directory)
    yield f"the journal is in {config.state_directory}; `{why}` explains the last turn"


def _has_terminal(assembly: Assembly) -> bool:
    return any(transport.name == "terminal" for transport in assembly.transports)
