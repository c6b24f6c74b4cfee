"""Describes each kind of transport, attention and participant, and finds those that are installed.

A package registers a descriptor as an entry point, whose name is the `kind` that a configuration
uses. The rest of the program asks the descriptor, and never looks at the name.

`--help` imports this module, so it imports nothing heavy: a settings class is named by a string,
and loads when a configuration uses its kind.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, get_type_hints

from .errors import ConfigError, describe

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

__all__ = [
    "AttentionKind",
    "Flag",
    "Kind",
    "ParticipantKind",
    "Question",
    "Starter",
    "TransportKind",
    "whole_number",
]

Keys = Mapping[str, Any]
Environ = Mapping[str, str]


@dataclass(frozen=True)
class Flag:
    """An option of `run` and `init` that chooses its kind, and may set one of the kind's keys."""

    option: str
    help: str
    key: str | None = None
    metavar: str | None = None  # Without one, the option takes no argument and sets `value`.
    value: Any = True
    parse: Callable[[str], Any] = str  # Its `ValueError` says what the text "must be".
    many: bool = False  # It can be repeated, and its key is a list.
    init_only: bool = False  # It chooses nothing, and only answers a question for `starter`.


@dataclass(frozen=True)
class Question:
    """What `init` asks at a terminal to fill one key, unless an option has filled it."""

    key: str
    text: str
    hint: str = ""  # Printed first: where to find the answer.
    parse: Callable[[str], Any] = str  # Its `ValueError` says what the answer "must be".
    many: bool = False  # Its key is a list, of which the answer is the first item.
    optional: bool = False  # An empty answer leaves the key out.
    when: Callable[[Keys, Environ], object] | None = None  # Given the answers so far.


@dataclass(frozen=True)
class Starter:
    """What `init` writes in a kind's table, and what it tells the user to do next."""

    keys: Keys
    comments: Sequence[str] = ()
    steps: Sequence[str] = ()


def _as_answered(answers: Keys, environ: Environ) -> Starter:
    return Starter(answers)


@dataclass(frozen=True, kw_only=True)
class Kind:
    """What the descriptors of transports, attention and participants have in common."""

    # An attrs class, or "module:Class", whose fields are the keys of the kind's table. It builds
    # the part, and brings the checks of `doctor`: see `ports.setup`.
    settings: type | str
    summary: str = ""  # Ends the sentence "NAME is ...".
    flags: Sequence[Flag] = ()
    questions: Sequence[Question] = ()
    shown_keys: Sequence[str] = ()  # `init` writes these with their defaults.
    starter: Callable[[Keys, Environ], Starter] = _as_answered
    notice: str = ""  # `run` logs it as it starts.
    requires: Sequence[str] = ()  # Top-level modules that it imports only once it runs.
    install: str = ""  # What to `pip install` when a module is missing.
    is_free: bool = False  # Its model costs nothing to ask.
    priced_by: str = ""  # Its provider in `genai-prices`, if that is not the kind's own name.

    def __post_init__(self) -> None:
        for name, item in (("flags", Flag), ("questions", Question), ("requires", str)):
            items = getattr(self, name)
            if not isinstance(items, list | tuple) or not all(isinstance(i, item) for i in items):
                raise TypeError(f"{name} must be a list of {item.__name__}")
        for flag in self.flags:
            if not (
                flag.option.startswith("--") and flag.option[2:].replace("-", "_").isidentifier()
            ):
                raise ValueError(f"a flag must look like --name, not {flag.option!r}")

    def settings_class(self) -> type:
        """Import the settings class. Raises `ConfigError` if it is missing or unfit."""
        import attrs

        try:
            cls = resolve_name(self.settings) if isinstance(self.settings, str) else self.settings
            get_type_hints(cls)
        except (Exception, SystemExit) as error:
            problem = f"its settings, {self.settings}, cannot be loaded: {describe(error)}"
            hint = self._install_hint() if isinstance(error, ImportError) else ""
            raise ConfigError(problem + hint) from None
        if not (isinstance(cls, type) and attrs.has(cls)):
            raise ConfigError(f"its settings, {self.settings}, are not an attrs class")
        if lacking := [name for name in self._needed_methods() if not hasattr(cls, name)]:
            raise ConfigError(f"its settings, {self.settings}, have no method {lacking[0]}")
        return cls

    def check_installed(self) -> None:
        """Raise `ConfigError` if a module in `requires` is missing. It imports none of them."""
        if missing := [module for module in self.requires if not find_spec(module)]:
            raise ConfigError(f"the module {missing[0]} is not installed{self._install_hint()}")

    def _install_hint(self) -> str:
        return f"; run `pip install '{self.install}'`" if self.install else ""

    def _needed_methods(self) -> Sequence[str]:
        return ("build",)


def _rooms_key(own: Any, of_all_agents: Sequence[Any]) -> Collection[str] | None:
    return getattr(own, "rooms", None)


@dataclass(frozen=True, kw_only=True)
class TransportKind(Kind):
    """Describes a place where an agent can sit."""

    uses_standard_streams: bool = False  # Then no other such kind can run in the process.
    assigns_actor_ids: bool = False  # The platform says who the agent is, rather than its `id`.
    # The rooms of an agent, from its settings and those of all agents of the kind. None is any.
    listed_rooms: Callable[[Any, Sequence[Any]], Collection[str] | None] = _rooms_key
    unlisted_rooms: str | None = None  # A regular expression for others, such as direct rooms.
    room_hint: str = ""  # Shown when an operator names a room that cannot exist.
    usage: Callable[[], str] | None = None  # What `run` says once it is ready.
    gives_way_to_console: bool = False  # With no file, the console's room takes its place.
    is_watched: bool = False  # A person reads the log beside the room, so it is kept short.

    def _needed_methods(self) -> Sequence[str]:
        return ("build", "share_key")


@dataclass(frozen=True, kw_only=True)
class BackendKind(Kind):
    """What the descriptors of attention and participants have in common."""

    # How the shared options choose it: by its name, as NAME:MODEL, or not at all.
    chosen_by: Literal["name", "model", "file"] = "name"
    gateway_key_env: str | None = None  # If it is set, it is the key for --base-url too.


@dataclass(frozen=True, kw_only=True)
class AttentionKind(BackendKind):
    """Describes something that decides whether an agent looks."""

    bypasses: bool = False  # Nothing is built, and every new event wakes the agent.
    is_gate: bool = False  # It is the local gate, so `local_gate` cannot stand before it.

    def _needed_methods(self) -> Sequence[str]:
        return () if self.bypasses else ("build",)


@dataclass(frozen=True, kw_only=True)
class ParticipantKind(BackendKind):
    """Describes something that takes an agent's turns."""

    judge: str | None = None  # The kind of attention that comes with it, unless one is named.
    waits_for_harness: bool = False  # Its turns are collected through `nunchi-trio mcp`.
    answers_everything: bool = False  # It cannot choose silence, so its gate is strict by default.


def whole_number(text: str) -> int:
    """Parse an answer or a flag's argument that must be a whole number."""
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise ValueError("must be a whole number")
    return int(text)


K = TypeVar("K", bound=Kind)


class Registry(Generic[K]):
    """The installed kinds of one of an agent's tables. A descriptor loads when it is asked for."""

    def __init__(
        self, table: str, group: str, descriptor: type[K], default: str, built_in: Mapping[str, str]
    ) -> None:
        self.table = table
        self.group = group
        self.default = default  # What a `run` with no file uses.
        self.built_in = {name: f"{__name__}:{target}" for name, target in built_in.items()}
        self._descriptor = descriptor
        self._loaded: dict[str, K | str] = {}  # Or why it cannot be used.

    @property
    def names(self) -> list[str]:
        """Every registered name, usable or not. The built-in ones come first."""
        return list(self._entries)

    def load(self, name: str) -> K:
        """Return a registered kind's descriptor. Raises `ConfigError` if it cannot be used."""
        if isinstance(found := self._find(name), str):
            raise ConfigError(found)
        return found

    def usable(self) -> dict[str, K]:
        """Load every descriptor, and return those that work."""
        return {name: kind for name in self.names if not isinstance(kind := self._find(name), str)}

    def problems(self) -> list[str]:
        """Load every descriptor, and say what is wrong with those that do not work."""
        return [found for name in self.names if isinstance(found := self._find(name), str)]

    def _find(self, name: str) -> K | str:
        if name not in self._loaded:
            self._loaded[name] = self._import(name)
        return self._loaded[name]

    def _import(self, name: str) -> K | str:
        (target, package), *rivals = self._entries[name].items()
        what = f'the {self.table} kind "{name}"'
        if rivals:
            packages = " and ".join(self._entries[name].values())
            return f"{what} is registered by {packages}; uninstall all but one"
        try:
            with redirect_stdout(sys.stderr):  # Standard output may be the line protocol's.
                kind = resolve_name(target)
            if isinstance(kind, self._descriptor):
                return kind
            cause = f"it is no {self._descriptor.__name__}"
        except (Exception, SystemExit) as error:
            cause = describe(error)
        return f"{what} cannot be loaded from {target}: {cause}; reinstall or uninstall {package}"

    @cached_property
    def _entries(self) -> dict[str, dict[str, str]]:
        """For each name, the package that registered each target."""
        # An editable install lists the entry points of the day that it was made. Starting from
        # our own keeps a checkout working after an update that adds one.
        entries = {name: {target: "nunchi-trio"} for name, target in self.built_in.items()}
        for package, points in sorted(_installed()[0].items()):
            for point in points:
                if point.group == self.group:
                    target = point.value.partition("[")[0].replace(" ", "")
                    entries.setdefault(point.name, {})[target] = package
        return entries


@cache
def _installed() -> tuple[dict[str, list["EntryPoint"]], list[str]]:
    """Our groups' entry points by package, and a problem for each list that cannot be read."""
    from importlib.metadata import distributions

    found: dict[str, list[EntryPoint]] = {}
    problems = []
    # Not `entry_points()`, which raises for all packages if the list of one is malformed.
    for package in distributions():
        try:
            if points := [p for p in package.entry_points if p.group.startswith("nunchi_trio.")]:
                found.setdefault(str(package.name), points)  # Python imports the first on its path.
        except (TypeError, ValueError):
            problems.append(f"the entry points of {package.name} cannot be read; reinstall it")
    return found, problems


def problems() -> Iterator[str]:
    """Say what is wrong with each installed kind that cannot be used."""
    yield from _installed()[1]
    for registry in REGISTRIES:
        yield from registry.problems()


# The built-in kinds. Each is also an entry point in pyproject.toml.

_DISCORD_TOKEN = "NUNCHI_DISCORD_TOKEN"


def _terminal_room(own: Any, of_all_agents: Sequence[Any]) -> Collection[str]:
    """Its agents share one room, and the first to name it decides."""
    usual = type(own)().room
    return [next((each.room for each in of_all_agents if each.room != usual), usual)]


def _discord_id(text: str) -> str:
    if not (text.isascii() and text.isdigit() and len(text) <= 20 and 0 < int(text) < 2**64):
        raise ValueError("must be a number, such as 112233445566778899")
    return text


def _discord_starter(answers: Keys, environ: Environ) -> Starter:
    permissions = resolve_name("nunchi_actors.transports.discord.permissions")
    keys, token = dict(answers), environ.get(_DISCORD_TOKEN, "")
    known = keys.pop("application_id", None) or permissions.application_id_of(token)
    link = permissions.invite_url(int(known or 1))
    if not known:
        link = link.replace("client_id=1", "client_id=YOUR_APPLICATION_ID")
    portal = "https://discord.com/developers/applications"
    steps = [
        f"At {portal}, open your application's Bot page and turn on Message Content Intent.",
        f"Invite the bot to your server: {link}",
    ]
    return Starter(keys, [f"Invite the bot: {link}"], steps)


def _server_url(text: str) -> str:
    if problem := resolve_name("nunchi_actors.models.endpoint:url_problem")(text):
        raise ValueError(problem)
    return text


def _variable_name(text: str) -> str:
    if not (text.isidentifier() and text.isupper()):
        raise ValueError("must be a name such as MY_API_KEY, not the key itself")
    return text


TERMINAL = TransportKind(
    settings="nunchi_actors.transports.terminal:TerminalSettings",
    uses_standard_streams=True,
    listed_rooms=_terminal_room,
    usage=lambda: resolve_name("nunchi_actors.transports.terminal:USAGE"),
    gives_way_to_console=True,
    is_watched=True,
)
STDIO = TransportKind(
    settings="nunchi_actors.transports.stdio:StdioSettings",
    flags=[Flag("--stdio", "Speak JSON lines instead of plain text.")],
    uses_standard_streams=True,
)
DISCORD = TransportKind(
    settings="nunchi_actors.transports.discord.settings:DiscordSettings",
    flags=[
        Flag(
            "--discord",
            f"Join this channel, category or server, with {_DISCORD_TOKEN}.",
            key="rooms",
            metavar="CHANNEL_ID",
            many=True,
        ),
        Flag(
            "--application-id",
            "For the Discord invite link.",
            key="application_id",
            metavar="ID",
            parse=_discord_id,
            init_only=True,
        ),
    ],
    questions=[
        Question(
            "rooms",
            "The channel's id",
            hint="In Discord, turn on Developer Mode, right-click the channel and choose"
            " Copy Channel ID. The id of a category or a server brings all of its channels.",
            parse=_discord_id,
            many=True,
        ),
        Question(
            "application_id",
            "The bot's Application ID, for the invite link (Enter: skip)",
            parse=_discord_id,
            optional=True,
            when=lambda answers, environ: not environ.get(_DISCORD_TOKEN),
        ),
    ],
    shown_keys=["token_env"],
    starter=_discord_starter,
    assigns_actor_ids=True,
    unlisted_rooms="[0-9]+",  # Threads and direct channels.
    room_hint="a Discord room goes by its channel's number, not its name",
)
WEBSOCKET = TransportKind(
    settings="nunchi_actors.transports.websocket:WebSocketSettings",
    flags=[Flag("--websocket", "Serve JSON lines on a port, with NUNCHI_WEBSOCKET_TOKEN.")],
    shown_keys=["host", "port", "token_env"],
)

OPENAI_ATTENTION = AttentionKind(
    settings="nunchi_actors.models.settings:OpenAIAttentionSettings",
    summary="any compatible server",
    chosen_by="model",
)
ANTHROPIC_ATTENTION = AttentionKind(
    settings="nunchi_actors.models.settings:AnthropicAttentionSettings",
    chosen_by="model",
    gateway_key_env="ANTHROPIC_API_KEY",
)
COMMAND_ATTENTION = AttentionKind(
    settings="nunchi_actors.models.settings:CommandAttentionSettings", chosen_by="file"
)
CLAUDE_CODE_ATTENTION = AttentionKind(
    settings="nunchi_actors.participants.claude_code:ClaudeCodeAttentionSettings",
    priced_by="anthropic",
)
LOCAL = AttentionKind(
    settings="nunchi_actors.models.local:LocalSettings",
    flags=[Flag("--topic", "Wake for questions on this subject.", "topics", "TEXT", many=True)],
    is_gate=True,
    is_free=True,
)
OFF = AttentionKind(settings="nunchi_actors.config.parsed:NoSettings", bypasses=True)

_WHICH_MODEL = Question("model", "Which model?")
OPENAI = ParticipantKind(
    settings="nunchi_actors.participants.chat:OpenAIParticipantSettings",
    summary="any compatible server",
    questions=[
        _WHICH_MODEL,
        Question(
            "base_url", "The server's URL (Enter: OpenAI's own)", parse=_server_url, optional=True
        ),
        Question(
            "api_key_env",
            "The variable that holds its key (Enter: none)",
            parse=_variable_name,
            optional=True,
            when=lambda answers, environ: answers.get("base_url"),
        ),
    ],
    chosen_by="model",
)
ANTHROPIC = ParticipantKind(
    settings="nunchi_actors.participants.chat:AnthropicParticipantSettings",
    questions=[_WHICH_MODEL],
    chosen_by="model",
    gateway_key_env="ANTHROPIC_API_KEY",
)
EMBEDDED = ParticipantKind(
    settings="nunchi_actors.participants.embedded:EmbeddedSettings",
    summary="a tiny model that needs no key",
    notice="the embedded model is very small, and often wrong. For a better one, run with"
    " --model anthropic:NAME, or --model openai:NAME with --base-url for a local server",
    answers_everything=True,
    is_free=True,
    chosen_by="file",
)
COMMAND = ParticipantKind(
    settings="nunchi_actors.participants.command:CommandParticipantSettings", chosen_by="file"
)
CLAUDE_CODE = ParticipantKind(
    settings="nunchi_actors.participants.claude_code:ClaudeCodeSettings",
    summary="Claude Code, with its own login",
    judge="claude-code",  # A Claude login is enough for real judgments.
    priced_by="anthropic",
)
CODEX = ParticipantKind(
    settings="nunchi_actors.participants.codex:CodexSettings",
    summary="Codex, with its own login",
    priced_by="openai",
)
MCP = ParticipantKind(
    settings="nunchi_actors.participants.mcp:McpSettings", chosen_by="file", waits_for_harness=True
)

TRANSPORTS = Registry(
    "transport",
    "nunchi_trio.transports",
    TransportKind,
    default="terminal",
    built_in={
        "terminal": "TERMINAL",
        "stdio": "STDIO",
        "discord": "DISCORD",
        "websocket": "WEBSOCKET",
    },
)
ATTENTION = Registry(
    "attention",
    "nunchi_trio.attention",
    AttentionKind,
    default="local",
    built_in={
        "openai": "OPENAI_ATTENTION",
        "anthropic": "ANTHROPIC_ATTENTION",
        "command": "COMMAND_ATTENTION",
        "claude-code": "CLAUDE_CODE_ATTENTION",
        "local": "LOCAL",
        "off": "OFF",
    },
)
PARTICIPANTS = Registry(
    "participant",
    "nunchi_trio.participants",
    ParticipantKind,
    default="embedded",
    built_in={
        "openai": "OPENAI",
        "anthropic": "ANTHROPIC",
        "embedded": "EMBEDDED",
        "command": "COMMAND",
        "claude-code": "CLAUDE_CODE",
        "codex": "CODEX",
        "mcp": "MCP",
    },
)
REGISTRIES: tuple[Registry[Any], ...] = (TRANSPORTS, ATTENTION, PARTICIPANTS)
