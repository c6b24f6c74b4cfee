"""`run`: seat the agents, until the input ends or a signal comes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nunchi_actors.cli import agent_options
from nunchi_actors.cli.agent_options import AgentOptions
from nunchi_actors.cli.options import (
    ConfigPath,
    ConfigPin,
    StateDirectory,
    config_file,
    find_config,
    with_state_in,
)
from nunchi_actors.cli.setup.probe import print_probe

from . import console

if TYPE_CHECKING:
    from nunchi_actors.config import Config


def run(
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    model: agent_options.Model = None,
    base_url: agent_options.BaseUrl = None,
    api_key_env: agent_options.ApiKeyEnv = None,
    attention: agent_options.Attention = None,
    agent: agent_options.Program = None,
    discord: agent_options.Channels = None,
    websocket: agent_options.WebSocket = False,
    stdio: agent_options.Stdio = False,
    web: console.Enabled = False,
    web_port: console.Port = None,
    web_host: console.Host = None,
    web_origin: console.Origins = None,
    web_no_chat: console.NoChat = False,
    state_directory: StateDirectory = None,
    log_format: Annotated[
        Literal["text", "json"], typer.Option(help="How to write the log on standard error.")
    ] = "text",
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log more, with tracebacks.")
    ] = False,
    probe: Annotated[bool, typer.Option("--probe", help="Do what `probe` does instead.")] = False,
) -> None:
    """Run the configured agents.

    With no configuration, this seats one agent in a terminal room, on a small embedded model.
    The options from --model to --stdio change that agent, and take the place of a file.
    """
    options = AgentOptions(
        model, base_url, api_key_env, attention, agent, discord, websocket, stdio
    )
    if options:
        chosen = _in_place_of_a_file(options, config, config_sha256)
    else:
        chosen = find_config(config, config_sha256)
    chosen = with_state_in(state_directory, chosen)
    if probe:
        print_probe(chosen)
    else:
        from .process import serve

        console_options = console.ConsoleOptions(web, web_port, web_host, web_origin, web_no_chat)
        serve(chosen, console_options, verbose=verbose, json_logs=log_format == "json")


def _in_place_of_a_file(options: AgentOptions, path: Path | None, pin: str | None) -> "Config":
    from attrs import evolve

    if path is not None or pin is not None:
        raise typer.BadParameter(
            "options such as --model take the place of a file; put their values in it instead",
            param_hint="--config",
        )
    config = options.config()
    if unused := config_file(None, None):
        return evolve(config, notices=(f"{unused} is not used: the options take its place",))
    return config
