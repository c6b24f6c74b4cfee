"""`run`: seat the agents, until the input ends or a signal comes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import agent_options
from .agent_options import AgentOptions, given_flags
from .doctor import print_probe
from .options import (
    ConfigPath,
    ConfigPin,
    StateDirectory,
    config_file,
    find_config,
    with_state_in,
)

if TYPE_CHECKING:
    from nunchi_actors.config import Config

_Web = Annotated[bool, typer.Option("--web", help="Serve the web console, /health and /metrics.")]
_WebPort = Annotated[
    int | None,
    typer.Option(
        "--web-port", metavar="PORT", min=0, max=65535, help="Its port: 8642, or 0 for a free one."
    ),
]
_WebHost = Annotated[
    str | None, typer.Option("--web-host", metavar="ADDRESS", help="Its address: 127.0.0.1.")
]
_WebOrigins = Annotated[
    list[str] | None,
    typer.Option("--web-origin", metavar="URL", help="Where a proxy serves it, if one does."),
]
_WebNoChat = Annotated[bool, typer.Option("--web-no-chat", help="Leave out its chat room.")]


def run(
    context: typer.Context,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    model: agent_options.Model = None,
    base_url: agent_options.BaseUrl = None,
    api_key_env: agent_options.ApiKeyEnv = None,
    attention: agent_options.Attention = None,
    listen: agent_options.Listen = None,
    knowledge: agent_options.Knowledge = None,
    agent: agent_options.Program = None,
    web: _Web = False,
    web_port: _WebPort = None,
    web_host: _WebHost = None,
    web_origin: _WebOrigins = None,
    web_no_chat: _WebNoChat = False,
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
    The options from --model up to --web change that agent, and take the place of a file.
    """
    flags = given_flags(context)
    options = AgentOptions(model, base_url, api_key_env, attention, agent, flags, listen, knowledge)
    if options:
        chosen = _in_place_of_a_file(options, config, config_sha256)
    else:
        chosen = find_config(config, config_sha256)
    chosen = with_state_in(state_directory, chosen)
    if probe:
        print_probe(chosen)
    else:
        from .process import ConsoleOptions, serve

        console_options = ConsoleOptions(web, web_port, web_host, web_origin, web_no_chat)
        serve(chosen, console_options, verbose=verbose, json_logs=log_format == "json")


def _in_place_of_a_file(options: AgentOptions, path: Path | None, pin: str | None) -> "Config":
    from attrs import evolve

    if path is not None or pin is not None:
        raise typer.BadParameter(
            "options such as --model take the place of a file; put their values in it instead",
            param_hint="--config",
        )
    unused = config_file(None, None)
    if unused and set(options.given) <= {"--listen", "--topic", "--knowledge"}:
        # Nobody means these alone to swap their file's agent for the embedded model.
        problem = f"it would take the place of {unused}; set the key in that file instead"
        raise typer.BadParameter(problem, param_hint=options.given[0])
    config = options.config()
    if unused:
        return evolve(config, notices=(f"{unused} is not used: the options take its place",))
    return config
