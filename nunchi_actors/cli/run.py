"""`run`: seat the agents, until the input ends or a signal comes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import ConfigPath, ConfigPin, StateDirectory, config_file, find_config
from .probe import print_probe
from .quick import Quick

if TYPE_CHECKING:
    from nunchi_actors.config import Config


def run(
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER:NAME", help="Speak with openai:NAME or anthropic:NAME."),
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The model's server, if not the provider's.")
    ] = None,
    api_key_env: Annotated[
        str | None, typer.Option(metavar="VARIABLE", help="The variable that holds its key.")
    ] = None,
    attention: Annotated[
        str | None,
        typer.Option(metavar="JUDGE", help="What wakes the agent: PROVIDER:NAME, local or off."),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="Seat claude-code or codex, headless.")
    ] = None,
    discord: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANNEL_ID", help="Join this channel, with NUNCHI_DISCORD_TOKEN."),
    ] = None,
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Speak JSON lines instead of plain text.")
    ] = False,
    state_directory: StateDirectory = None,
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

    quick = Quick(
        model=model,
        base_url=base_url,
        api_key_env=api_key_env,
        attention=attention,
        agent=agent,
        discord=discord,
        stdio=stdio,
    )
    chosen = _quick(quick, config, config_sha256) if quick else find_config(config, config_sha256)
    if state_directory:
        chosen = evolve(chosen, state_directory=state_directory.absolute())
    if probe:
        print_probe(chosen)
    else:
        from .serving import serve

        serve(chosen, verbose=verbose)


def _quick(quick: Quick, path: Path | None, pin: str | None) -> "Config":
    from attrs import evolve

    from nunchi_actors.config import from_document, quick_document

    if path is not None or pin is not None:
        raise typer.BadParameter(
            "options such as --model take the place of a file; put their values in it instead",
            param_hint="--config",
        )
    config = from_document(quick_document(**quick.tables()), Path.cwd())
    if unused := config_file(None, None):
        return evolve(config, notices=(f"{unused} is not used: the options take its place",))
    return config
