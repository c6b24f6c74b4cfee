"""`init`: from a few answers, or options, to a short `nunchi.toml`."""

import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nunchi_actors.cli import agent_options
from nunchi_actors.cli.agent_options import AgentOptions
from nunchi_actors.cli.options import ConfigPin
from nunchi_actors.cli.output import say
from nunchi_actors.errors import NunchiError

if TYPE_CHECKING:
    from nunchi_actors.config import Config


def init(
    name: Annotated[str | None, typer.Option(help="What people will call the agent.")] = None,
    instructions: Annotated[
        str | None, typer.Option(help="Who it is, and what it cares about.")
    ] = None,
    model: agent_options.Model = None,
    base_url: agent_options.BaseUrl = None,
    api_key_env: agent_options.ApiKeyEnv = None,
    attention: agent_options.Attention = None,
    agent: agent_options.Program = None,
    discord: agent_options.Channels = None,
    websocket: agent_options.WebSocket = False,
    stdio: agent_options.Stdio = False,
    application_id: Annotated[
        int | None,
        typer.Option(min=1, max=2**64 - 1, metavar="ID", help="For the Discord invite link."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    config: Annotated[
        Path, typer.Option("--config", metavar="PATH", help="The file to write.")
    ] = Path("nunchi.toml"),
    config_sha256: ConfigPin = None,
) -> None:
    """Write a configuration file.

    At a terminal it asks for whatever the options leave open. Elsewhere it takes the defaults.
    """
    import tomllib

    from nunchi_actors.config import from_document

    from .interview import Answers, interview
    from .starter_file import invite_link, starter_file

    if name is not None and not name.strip():
        raise typer.BadParameter("it must not be blank", param_hint="--name")
    _check_target(config, config_sha256, force=force)
    options = AgentOptions(
        model, base_url, api_key_env, attention, agent, discord, websocket, stdio
    )
    answers = Answers(name, instructions, options, application_id)
    options.config()  # A mistyped option is refused before any question.
    if not yes and sys.stdin and sys.stdin.isatty():
        answers = interview(answers)
    text = starter_file(answers)
    written = from_document(tomllib.loads(text), config.absolute().parent)
    try:
        with config.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise NunchiError(f"{config} cannot be written: {error.strerror}") from None
    steps = _next_steps(written, config, invite_link(answers))
    say([f"Wrote {config}. Next:", *(f"  {n}. {step}" for n, step in enumerate(steps, 1))])


def _check_target(path: Path, pin: str | None, *, force: bool) -> None:
    from nunchi_actors.config.files import read_source

    if path.suffix.lower() == ".json":
        raise typer.BadParameter("init writes TOML; name a .toml file", param_hint="--config")
    if os.path.lexists(path) and not force:
        raise NunchiError(
            f"{path} already exists; edit it, name another with --config, or add --force"
        )
    if pin is not None:
        read_source(path, pin)


def _next_steps(config: "Config", path: Path, invite: str | None) -> Iterator[str]:
    from nunchi_actors.config import DEFAULT_FILE, setup_for

    if invite:
        portal = "https://discord.com/developers/applications"
        yield f"At {portal}, open your application's Bot page and turn on Message Content Intent."
        yield f"Invite the bot to your server: {invite}"
    setup = setup_for(config, os.environ)
    for variable in sorted(setup.transport_secrets | setup.model_secrets):
        if not os.environ.get(variable):
            yield f"export {variable}=..."
    option = "" if path == DEFAULT_FILE else f" --config {shlex.quote(str(path))}"
    yield f"nunchi-trio doctor{option}"
    yield f"nunchi-trio run{option}"
