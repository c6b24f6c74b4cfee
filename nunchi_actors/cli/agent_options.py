"""The options of `run` and `init` that describe one agent, in place of a configuration file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from nunchi_actors import kinds
from nunchi_actors.errors import ConfigError
from nunchi_actors.kinds import Flag

from .output import complain
from .phrases import either

if TYPE_CHECKING:
    from nunchi_actors.config import Config

Keys = dict[str, Any]

_GIVEN_FLAGS = "nunchi_actors.flags"
_OPTIONS = {
    "base_url": "--base-url",
    "listen": "--listen",
    "api_key_env": "--api-key-env",
    "participant.model": "--model",
    "attention.model": "--attention",
}


Model = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="PROVIDER:NAME", help="Speak with openai:NAME or anthropic:NAME."
    ),
]
BaseUrl = Annotated[
    str | None,
    typer.Option("--base-url", metavar="URL", help="The model's server, if not the provider's."),
]
ApiKeyEnv = Annotated[
    str | None,
    typer.Option("--api-key-env", metavar="VARIABLE", help="The variable that holds its key."),
]
Attention = Annotated[
    str | None,
    typer.Option(
        "--attention", metavar="JUDGE", help="What wakes the agent: PROVIDER:NAME, local or off."
    ),
]
Listen = Annotated[
    str | None,
    typer.Option(
        "--listen", metavar="MODE", help="What can wake it: addressed, conversations or all."
    ),
]
Knowledge = Annotated[
    list[str] | None,
    typer.Option("--knowledge", metavar="PATH", help="A folder or file that it answers from."),
]
Program = Annotated[
    str | None,
    typer.Option("--agent", metavar="PROGRAM", help="Seat claude-code or codex, headless."),
]


@dataclass(frozen=True)
class GivenFlag:
    """A kind's flag that is on the command line, with its parsed value."""

    table: str
    kind: str
    flag: Flag
    value: Any


class CommandWithKindFlags(TyperCommand):
    """A command that also takes the flags of every installed kind.

    The kinds are looked for only when this command is used, so that the others start quickly.
    """

    _params: list[Any]
    _has_flags: bool

    @property
    def params(self) -> list[Any]:
        if not self._has_flags:
            self._has_flags = True
            after = 1 + [param.name for param in self._params].index("agent")
            self._params[after:after] = list(self._flag_options())
        return self._params

    @params.setter
    def params(self, params: list[Any]) -> None:
        self._params, self._has_flags = params, False

    def _flag_options(self) -> Iterator[Any]:
        taken = {"--help", *(option for param in self._params for option in param.opts)}
        found = [(r, name, kind) for r in kinds.REGISTRIES for name, kind in r.usable().items()]
        for registry, name, kind in sorted(found, key=lambda each: each[1] not in each[0].built_in):
            for flag in kind.flags:
                if flag.option in taken:
                    whose = f'the {registry.table} kind "{name}"'
                    complain(f"warning: {whose} cannot have {flag.option}, which is in use")
                elif self.name == "init" or not flag.init_only:
                    taken.add(flag.option)
                    yield _option(registry.table, name, flag)


def _option(table: str, kind: str, flag: Flag) -> Any:
    def note(context: typer.Context, given: Any) -> None:
        if given in (None, False, (), []):
            return
        try:
            if flag.metavar is None:
                value = flag.value
            else:
                value = [flag.parse(text) for text in given] if flag.many else flag.parse(given)
        except ValueError as error:
            raise typer.BadParameter(f"it {error}", param_hint=flag.option) from None
        context.meta.setdefault(_GIVEN_FLAGS, []).append(GivenFlag(table, kind, flag, value))

    def command(value: Any = None) -> None: ...

    # Typer makes options only from a function's annotations.
    taken = bool if flag.metavar is None else list[str] if flag.many else str
    details = typer.Option(
        flag.option, help=flag.help, metavar=flag.metavar, callback=note, expose_value=False
    )
    command.__annotations__["value"] = Annotated[taken | None, details]
    holder = typer.Typer(add_completion=False)
    holder.command()(command)
    [option] = typer.main.get_command(holder).params
    option.name = flag.option
    return option


def given_flags(context: typer.Context) -> Sequence[GivenFlag]:
    """Return the kinds' flags that a `CommandWithKindFlags` was given."""
    return tuple(context.meta.get(_GIVEN_FLAGS, ()))


@dataclass(frozen=True)
class AgentOptions:
    """The options that describe one agent. It is true if any of them was given."""

    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    attention: str | None = None
    agent: str | None = None
    flags: Sequence[GivenFlag] = ()
    listen: str | None = None
    knowledge: Sequence[str] | None = None
    speaker: Keys | None = None  # The participant's table, if `init` had to ask for it.

    def __bool__(self) -> bool:
        return bool(self.given)

    @property
    def given(self) -> list[str]:
        """The names of the options that were given."""
        shared = {
            "--model": self.model,
            "--agent": self.agent,
            "--attention": self.attention,
            "--listen": self.listen,
            "--knowledge": self.knowledge or None,
            "--base-url": self.base_url,
            "--api-key-env": self.api_key_env,
        }
        named = [option for option, value in shared.items() if value is not None]
        return named + [given.flag.option for given in self.flags]

    def config(self) -> "Config":
        """Return the configuration that the options amount to. Raises `ConfigError`."""
        from nunchi_actors.config import quick_document

        return self.check(quick_document(**self.tables(), **self.keys()), Path.cwd())

    def keys(self) -> Keys:
        """Return the agent's own keys, beside its tables."""
        keys = {"listen": self.listen, "knowledge": list(self.knowledge or ()) or None}
        return {key: value for key, value in keys.items() if value is not None}

    def check(self, document: Keys, base_directory: Path) -> "Config":
        """Read a document that came from these options, with each problem under its option."""
        from nunchi_actors.config import from_document

        try:
            return from_document(document, base_directory)
        except ConfigError as error:
            options = dict(_OPTIONS)
            for registry in kinds.REGISTRIES:
                table = document["agents"][0][registry.table] or {}
                kind = registry.usable().get(table.get("kind", ""))
                for flag in kind.flags if kind else ():
                    options[f"{registry.table}.{flag.key}"] = flag.option
            raise ConfigError(*(_under_its_option(p, options) for p in error.problems)) from None

    def tables(self) -> dict[str, Keys | None]:
        """Return the one agent's tables, as a file would: the arguments of `quick_document`."""
        participant, attention = self._program() if self.agent else (self._model(), None)
        participant = self._with_flags("participant", participant or self.speaker)
        if self.attention is not None:
            attention = _judge(self.attention)
        attention = self._with_flags("attention", attention)
        if participant and not attention:
            judge = kinds.PARTICIPANTS.load(participant["kind"]).judge
            attention = {"kind": judge} if judge else None
        self._point_at_server(participant, attention)
        transport = self._with_flags("transport", None)
        return {"participant": participant, "attention": attention, "transport": transport}

    def _model(self) -> Keys | None:
        return None if self.model is None else _provider(kinds.PARTICIPANTS, self.model, "--model")

    def _program(self) -> tuple[Keys, Keys | None]:
        if _chosen_by(kinds.PARTICIPANTS, self.agent or "") != "name":
            programs = [n for n, k in kinds.PARTICIPANTS.usable().items() if k.chosen_by == "name"]
            raise typer.BadParameter(f"it must be {either(programs)}", param_hint="--agent")
        if self.model and _chosen_by(kinds.ATTENTION, self.model.partition(":")[0]) == "model":
            # The program speaks, so this model judges.
            return {"kind": self.agent}, _provider(kinds.ATTENTION, self.model, "--model")
        return {"kind": self.agent, "model": self.model}, None

    def _with_flags(self, name: str, table: Keys | None) -> Keys | None:
        """Add the kinds' own flags to a table, which the shared options may have begun."""
        first = None
        for given in self.flags:
            if given.table != name or given.flag.init_only:
                continue
            table = dict(table or {"kind": given.kind})
            if table["kind"] != given.kind:
                rival = given.flag.option if first else f"the {name} {table['kind']}"
                hint = first or given.flag.option
                raise typer.BadParameter(f"it cannot go with {rival}", param_hint=hint)
            first = first or given.flag.option
            if given.flag.key:
                table[given.flag.key] = given.value
        return table

    def _point_at_server(self, participant: Keys | None, attention: Keys | None) -> None:
        """Give --base-url and --api-key-env to one kind: a provider, or else a program."""
        pairs = ((kinds.PARTICIPANTS, participant), (kinds.ATTENTION, attention))
        chosen = [(registry.load(table["kind"]), table) for registry, table in pairs if table]
        served = [(kind, table) for kind, table in chosen if _has_server(kind)]
        if not served:
            if self.base_url or self.api_key_env:
                option = "--base-url" if self.base_url else "--api-key-env"
                raise typer.BadParameter("it needs --model openai:NAME", param_hint=option)
            return
        kind, first = min(served, key=lambda pair: pair[0].chosen_by != "model")
        keys = {"base_url": self.base_url, "api_key_env": self.api_key_env}
        if kind.gateway_key_env and os.environ.get(kind.gateway_key_env):
            keys["api_key_env"] = self.api_key_env or kind.gateway_key_env
        for _, table in served:
            if table["kind"] == first["kind"]:  # One server's key must not reach another.
                table |= {key: value for key, value in keys.items() if value is not None}


def _has_server(kind: kinds.Kind) -> bool:
    from attrs import fields_dict

    try:
        return "base_url" in fields_dict(kind.settings_class())
    except ConfigError:
        return False  # Reading its table reports this, with the kind's name.


def _under_its_option(problem: str, options: Mapping[str, str]) -> str:
    path, _, fault = problem.partition(": ")
    return next((f"{o}: {fault}" for key, o in options.items() if path.endswith(key)), problem)


def _chosen_by(registry: kinds.Registry[Any], name: str) -> str | None:
    return registry.load(name).chosen_by if name in registry.names else None


def _judge(choice: str) -> Keys:
    kind, _, model = choice.partition(":")
    if _chosen_by(kinds.ATTENTION, kind) == "name":
        return {"kind": kind, "model": model or None}
    return _provider(kinds.ATTENTION, choice, "--attention")


def _provider(registry: kinds.Registry[Any], choice: str, option: str) -> Keys:
    provider, _, model = choice.partition(":")
    if _chosen_by(registry, provider) != "model" or not model:
        forms = [
            f"{name}:NAME" + (f" (for {kind.summary})" if kind.summary else "")
            for name, kind in registry.usable().items()
            if kind.chosen_by == "model"
        ]
        raise typer.BadParameter(f"{choice!r} must be {either(forms)}", param_hint=option)
    return {"kind": provider, "model": model}
