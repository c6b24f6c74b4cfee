"""`run`: seat the agents, until the input ends or a signal comes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from . import quick as options
from . import web as console
from .options import ConfigPath, ConfigPin, StateDirectory, config_file, find_config
from .probe import print_probe
from .quick import Quick

if TYPE_CHECKING:
    from nunchi_actors.config import Config


def run(
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    api_key_env: options.ApiKeyEnv = None,
    attention: options.Attention = None,
    agent: options.Program = None,
    discord: options.Channels = None,
    stdio: options.Stdio = False,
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
    from attrs import evolve

    quick = Quick(model, base_url, api_key_env, attention, agent, discord, stdio)
    chosen = _quick(quick, config, config_sha256) if quick else find_config(config, config_sha256)
    if state_directory:
        chosen = evolve(chosen, state_directory=state_directory.absolute())
    if probe:
        print_probe(chosen)
    else:
        from .serving import serve

        site = console.Web(web, web_port, web_host, web_origin, web_no_chat)
        serve(chosen, site, verbose=verbose, json_logs=log_format == "json")


def _quick(quick: Quick, path: Path | None, pin: str | None) -> "Config":
    from attrs import evolve

    if path is not None or pin is not None:
        raise typer.BadParameter(
            "options such as --model take the place of a file; put their values in it instead",
            param_hint="--config",
        )
    config = quick.config()
    if unused := config_file(None, None):
        return evolve(config, notices=(f"{unused} is not used: the options take its place",))
    return config
