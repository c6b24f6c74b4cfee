"""`init`: turns options, and the answers to a few questions, into a short `nunchi.toml`."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nunchi_actors import kinds
from nunchi_actors.errors import ConfigError, NunchiError
from nunchi_actors.kinds import Question, Starter
from nunchi_actors.rules.text import storable

from . import agent_options
from .agent_options import AgentOptions, Keys, given_flags
from .options import ConfigPin
from .output import say
from .phrases import either

if TYPE_CHECKING:
    from nunchi_actors.config import Config

_PURPOSES = {
    "transport": "Where it sits",
    "attention": "What wakes it",
    "participant": "What speaks",
}


def init(
    context: typer.Context,
    name: Annotated[str | None, typer.Option(help="What people will call the agent.")] = None,
    instructions: Annotated[
        str | None, typer.Option(help="Who it is, and what it cares about.")
    ] = None,
    model: agent_options.Model = None,
    base_url: agent_options.BaseUrl = None,
    api_key_env: agent_options.ApiKeyEnv = None,
    attention: agent_options.Attention = None,
    listen: agent_options.Listen = None,
    knowledge: agent_options.Knowledge = None,
    agent: agent_options.Program = None,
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

    if name is not None and not name.strip():
        raise typer.BadParameter("it must not be blank", param_hint="--name")
    # In the file, a relative path starts at the file's folder.
    knowledge = [
        p if os.path.isabs(p) else os.path.relpath(p, config.parent) for p in knowledge or ()
    ]
    _check_target(config, config_sha256, force=force)
    flags = given_flags(context)
    options = AgentOptions(model, base_url, api_key_env, attention, agent, flags, listen, knowledge)
    _check_options(options)
    is_asking = bool(not yes and sys.stdin and sys.stdin.isatty())
    if is_asking:
        name, instructions = _ask_identity(name, instructions)
    starters = choose_kinds(options, is_asking=is_asking)
    text = starter_file(name, instructions, starters, options.keys())
    written = options.check(tomllib.loads(text), config.absolute().parent)
    try:
        if not os.path.lexists(config.parent):
            config.parent.mkdir(parents=True)
        with config.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise NunchiError(f"{config} cannot be written: {error.strerror}") from None
    steps = [step for starter in starters.values() for step in starter.steps]
    steps += _last_steps(written, config)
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


def _check_options(options: AgentOptions) -> None:
    """Refuse a mistyped option before any question. What is only missing can still be asked."""
    try:
        options.config()
    except ConfigError as error:
        if wrong := [p for p in error.problems if p.partition(":")[0] in options.given]:
            raise ConfigError(*wrong) from None


def choose_kinds(options: AgentOptions, *, is_asking: bool) -> dict[str, Starter]:
    """Return what to write in each of the agent's tables, from the options and the answers."""
    if is_asking and not options.tables()["participant"]:
        options = _ask_speaker(options)
    tables = options.tables()
    starters = {}
    for registry in reversed(kinds.REGISTRIES):
        is_transport = registry is kinds.TRANSPORTS
        table = tables[registry.table]
        if is_asking and is_transport and not table:
            offered = {name: kind.summary for name, kind in registry.usable().items()}
            table = {"kind": _choose("Where does it sit?", offered, registry.default)}
        answers = {k: v for k, v in (table or {}).items() if v is not None}
        name = answers.setdefault("kind", registry.default)
        kind = registry.load(name)
        for given in options.flags:
            if (given.table, given.kind) == (registry.table, name) and given.flag.key:
                answers[given.flag.key] = given.value
        if is_asking:
            # Options that name a model have said all that is optional about it.
            answers = _ask_open(
                [q for q in kind.questions if is_transport or not q.optional], answers
            )
        starter = kind.starter(answers, os.environ)
        keys = {"kind": name, **starter.keys}
        starters[registry.table] = replace(starter, keys=keys | _shown_defaults(kind, keys))
    return starters


def _shown_defaults(kind: kinds.Kind, written: Keys) -> Keys:
    from attrs import fields_dict

    unwritten = [key for key in kind.shown_keys if key not in written]
    return {key: fields_dict(kind.settings_class())[key].default for key in unwritten}


def _ask_identity(name: str | None, instructions: str | None) -> tuple[str, str | None]:
    from nunchi_actors.config.document import NAME

    purpose = Question("instructions", "What is it there for? (Enter: general help)", optional=True)
    name = name or _ask(Question("name", "What will people call the agent?"), NAME)
    return name, instructions or _ask(purpose)


def _ask_speaker(options: AgentOptions) -> AgentOptions:
    default, usable = kinds.PARTICIPANTS.default, kinds.PARTICIPANTS.usable()
    offered = {n: k.summary for n, k in usable.items() if k.chosen_by != "file" or n == default}
    name = _choose("What speaks for it?", offered, default)
    server = {"base_url": options.base_url, "api_key_env": options.api_key_env}
    given = {key: value for key, value in server.items() if value}
    answers = _ask_open(kinds.PARTICIPANTS.load(name).questions, {"kind": name, **given})
    # As options, these two also reach a judge of the same kind.
    url, variable = answers.pop("base_url", None), answers.pop("api_key_env", None)
    return replace(options, speaker=answers, base_url=url, api_key_env=variable)


def _choose(text: str, offered: Mapping[str, str], default: str) -> str:
    """Ask for one of these names, each of which has a summary or an empty string."""
    names = sorted(offered, key=lambda name: name != default)

    def parse(answer: str) -> str:
        for name in names:
            if name.lower() == answer.lower():
                return name
        raise ValueError(f"must be one of {', '.join(names)}")

    hint = "\n".join(f"{name} is {offered[name]}." for name in names if offered[name])
    return str(_ask(Question("kind", f"{text} ({', '.join(names)})", hint, parse), names[0]))


def _ask_open(questions: Sequence[Question], given: Keys) -> Keys:
    answers = dict(given)
    for question in questions:
        is_due = question.when is None or question.when(answers, os.environ)
        if question.key not in answers and is_due and (answer := _ask(question)) is not None:
            answers[question.key] = [answer] if question.many else answer
    return answers


def _ask(question: Question, default: str | None = None) -> Any:
    """Ask until the answer parses. An optional question that is skipped gives None."""
    if question.hint:
        typer.echo(question.hint, err=True)
    while True:
        reply = typer.prompt(
            question.text,
            "" if question.optional else default,
            prompt_suffix="\n> ",
            show_default=bool(default),
            err=True,
        )
        try:
            if answer := str(reply).strip():
                return question.parse(answer)
            if question.optional:
                return None
            raise ValueError("must not be blank")
        except ValueError as error:
            typer.echo(f"The answer {error}.", err=True)


def starter_file(
    name: str | None,
    instructions: str | None,
    starters: Mapping[str, Starter],
    keys: Keys | None = None,
) -> str:
    """Return the text of the file, with one agent."""
    from nunchi_actors.config.document import INSTRUCTIONS, NAME

    name = name or NAME
    agent_id = re.sub(r"\W+", "-", name.lower()).strip("-") or "agent"
    lines = [
        "# Check this file with `nunchi-trio doctor`. Keep secrets out of it: a key that ends in",
        "# _env names the environment variable that holds one.",
        'state_directory = "state"  # The journal, which holds what is said in the rooms.',
        "\n[[agents]]",
        *_toml({"id": agent_id, "names": [name], "instructions": instructions or INSTRUCTIONS}),
        "# What can wake it: all that seems to need it, conversations that it is in, or only what",
        "# is addressed to it.",
        *_toml({"listen": "all"} | (keys or {})),
        "answer_missed_seconds = 120  # Answer a direct question that a short restart missed.",
    ]
    for registry in kinds.REGISTRIES:
        table, starter = registry.table, starters[registry.table]
        lines.append(f"\n[agents.{table}]  # {_PURPOSES[table]}: {either([*registry.usable()])}.")
        lines += _toml(starter.keys)
        lines += [f"# {line}" for comment in starter.comments for line in comment.splitlines()]
    return storable("\n".join(lines) + "\n")


def _toml(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if value is not None:
            # JSON's strings and lists are TOML's too, but for DEL.
            yield f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _last_steps(config: "Config", path: Path) -> Iterator[str]:
    from nunchi_actors.config import DEFAULT_FILE, setup_for

    setup = setup_for(config, os.environ)
    for variable in sorted(setup.transport_secrets | setup.model_secrets):
        if not os.environ.get(variable):
            yield f"export {variable}=..."
    option = "" if path == DEFAULT_FILE else f" --config {shlex.quote(str(path))}"
    yield f"nunchi-trio doctor{option}"
    yield f"nunchi-trio run{option}"
