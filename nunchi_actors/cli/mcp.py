"""`mcp`: the seat, for a harness that starts this command as its MCP server."""

import signal
from typing import Annotated

import typer

from nunchi_actors.errors import ConfigError

from .options import ConfigPath, ConfigPin, StateDirectory, find_config


def mcp(
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="ID", help="Which agent, if there are several.")
    ] = None,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """Offer the room to an agent that runs elsewhere, as an MCP server on stdio."""
    configured = find_config(config, config_sha256)
    seated = [a.id for a in configured.agents if a.participant.descriptor.waits_for_harness]
    if not seated:
        if configured.path is None:
            raise ConfigError("there is no nunchi.toml here; name the file with --config")
        raise ConfigError(f'no agent in {configured.path} has a participant of kind "mcp"')
    if agent not in seated and (agent is not None or len(seated) > 1):
        raise typer.BadParameter(f"choose one of {', '.join(seated)}", param_hint="--agent")

    import trio

    from nunchi_actors.operator.mcp.server import serve_mcp

    # There is nothing to finish here, and the SDK's thread on standard input cannot be cancelled.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    trio.run(serve_mcp, state_directory or configured.state_directory, agent or seated[0])
