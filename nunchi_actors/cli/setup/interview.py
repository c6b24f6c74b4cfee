"""The questions of `init`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import typer

from nunchi_actors.cli.agent_options import PROGRAMS, PROVIDERS, AgentOptions
from nunchi_actors.config.defaults import INSTRUCTIONS, NAME
from nunchi_actors.models.endpoint import url_problem

TOKEN_VARIABLE = "NUNCHI_DISCORD_TOKEN"


@dataclass(frozen=True)
class Answers:
    name: str | None
    instructions: str | None
    options: AgentOptions
    application_id: int | None


def interview(given: Answers) -> Answers:
    """Ask for whatever is still open."""
    name = given.name or _ask("What will people call the agent?", NAME)
    instructions = given.instructions or _ask("What is it there for? (Enter: general help)", "")
    options, application_id = given.options, given.application_id
    if not (options.model or options.agent):
        options = _speaker(options)
    if not (options.discord or options.websocket or options.stdio):
        options = _place(options)
    if options.discord and not application_id and not os.environ.get(TOKEN_VARIABLE):
        question = "The bot's Application ID, for the invite link (Enter: skip)"
        application_id = int(_ask(question, "", _not_an_id) or 0) or None
    return Answers(name, instructions or INSTRUCTIONS, options, application_id)


def _speaker(options: AgentOptions) -> AgentOptions:
    typer.echo(
        "embedded is a tiny model that needs no key. openai is any compatible server.\n"
        "claude-code and codex use that program's own login.",
        err=True,
    )
    kind = _choose("What speaks for it?", ("embedded", *PROVIDERS, *PROGRAMS))
    if kind not in PROVIDERS:
        return replace(options, agent=kind if kind in PROGRAMS else None)
    options = replace(options, model=f"{kind}:{_ask('Which model?')}")
    if kind == "openai" and not options.base_url:
        url = _ask("The server's URL (Enter: OpenAI's own)", "", url_problem)
        variable = url and _ask(
            "The variable that holds its key (Enter: none)", "", _not_a_variable
        )
        options = replace(
            options, base_url=url or None, api_key_env=variable or options.api_key_env
        )
    return options


def _place(options: AgentOptions) -> AgentOptions:
    kind = _choose("Where does it sit?", ("terminal", "discord", "websocket", "stdio"))
    if kind != "discord":
        return replace(options, websocket=kind == "websocket", stdio=kind == "stdio")
    hint = "In Discord, turn on Developer Mode, right-click the channel and choose Copy Channel ID."
    typer.echo(hint, err=True)
    return replace(options, discord=[_ask("The channel's id", None, _not_an_id)])


def _choose(question: str, choices: Sequence[str]) -> str:
    def problem(answer: str) -> str | None:
        return None if answer.lower() in choices else f"must be one of {', '.join(choices)}"

    return _ask(f"{question} ({', '.join(choices)})", choices[0], problem).lower()


def _ask(
    question: str, default: str | None = None, problem: Callable[[str], str | None] | None = None
) -> str:
    while True:
        reply = typer.prompt(
            question, default, prompt_suffix="\n> ", show_default=bool(default), err=True
        )
        answer = str(reply).strip()
        if answer == default:
            return answer
        if not (fault := (problem and problem(answer)) if answer else "must not be blank"):
            return answer
        typer.echo(f"The answer {fault}.", err=True)


def _not_an_id(answer: str) -> str | None:
    is_id = answer.isascii() and answer.isdigit() and len(answer) <= 20 and int(answer) < 2**64
    return None if is_id else "must be a number, such as 112233445566778899"


def _not_a_variable(answer: str) -> str | None:
    is_name = answer.isidentifier() and answer.isupper()
    return None if is_name else "must be a name such as MY_API_KEY, not the key itself"
