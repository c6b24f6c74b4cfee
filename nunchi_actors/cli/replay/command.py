"""`replay`: what an agent would have woken for in a chat log."""

from pathlib import Path
from typing import Annotated

import typer

from nunchi_actors.cli.agent_options import AgentOptions, ApiKeyEnv, BaseUrl
from nunchi_actors.cli.options import AsJson, ConfigPath, ConfigPin, find_config


def replay(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", readable=False, help="The log, a Slack folder, or - for standard input."
        ),
    ],
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--as",
            metavar="NAME",
            help="Take this person's lines as the agent's own. Repeat it for several."
            " Default: each configured agent.",
        ),
    ] = None,
    regulars: Annotated[
        bool,
        typer.Option("--regulars", help="Sit in turn for everyone with five replies in a room."),
    ] = False,
    attention: Annotated[
        str | None,
        typer.Option(
            metavar="JUDGE",
            help="local, off, claude-code or PROVIDER:NAME. Default: as configured, or local.",
        ),
    ] = None,
    threshold: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="For local: default, thrifty or a chance.")
    ] = None,
    topics: Annotated[
        list[str] | None,
        typer.Option(
            "--topic", metavar="TEXT", help="For local: the agent's subject. Repeat it for several."
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="For local: wake only for what is asked of it or the room."),
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="MODE", help="addressed, conversations or all. Default: as configured, or all."
        ),
    ] = None,
    base_url: BaseUrl = None,
    api_key_env: ApiKeyEnv = None,
    agent: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The configured agent whose profile and attention to use."),
    ] = None,
    rooms: Annotated[
        list[str] | None, typer.Option("--room", metavar="ID", help="Only this room or channel.")
    ] = None,
    last: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Judge only the last N messages.")
    ] = None,
    jobs: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Ask a model this many at once.")
    ] = 1,
    html: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write a timeline to this file.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
) -> None:
    """Try attention on a chat log. Nothing is sent, and nothing is journalled.

    It reads JSON Lines, DiscordChatExporter JSON, a Slack export, Telegram's result.json and IRC
    text, plain or gzipped. With --json, the summary goes to standard error.
    """
    if regulars and names:
        raise typer.BadParameter("it cannot go with --as", param_hint="--regulars")
    if strict and threshold:
        raise typer.BadParameter("the strict gate has no threshold", param_hint="--threshold")
    if names and not all(name.strip() for name in names):
        raise typer.BadParameter("it needs a name", param_hint="--as")
    if html and html.exists() and file.exists() and html.samefile(file):
        raise typer.BadParameter("it would overwrite the log", param_hint="--html")

    from nunchi_actors.cli.stderr_log import logging_to_stderr
    from nunchi_actors.evaluation.logs import read_log

    from .results import run_replay
    from .seating import choose_judges, choose_messages, seat_agents

    options = AgentOptions(attention=attention, base_url=base_url, api_key_env=api_key_env)
    gate = {"threshold": threshold, "topics": topics and tuple(topics), "strict": strict or None}
    judges = choose_judges(find_config(config, config_sha256), agent, options, gate, listen)
    log = read_log(file)
    is_wanted = choose_messages(log, rooms, last)
    seating = seat_agents(log, judges, names, as_regulars=regulars)
    with logging_to_stderr(judges.config):
        run_replay(log, file.name, seating, is_wanted, jobs=jobs, html=html, as_json=as_json)
