"""The options of `run` and `init` that describe one agent, in place of a configuration file."""

import os
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nunchi_actors.errors import ConfigError

if TYPE_CHECKING:
    from nunchi_actors.config import Config

Keys = dict[str, Any]

PROVIDERS = ("openai", "anthropic")
PROGRAMS = ("claude-code", "codex")
ANTHROPIC_KEY = "ANTHROPIC_API_KEY"
_OPTIONS = {
    "base_url": "--base-url",
    "api_key_env": "--api-key-env",
    "rooms": "--discord",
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
Program = Annotated[
    str | None,
    typer.Option("--agent", metavar="PROGRAM", help="Seat claude-code or codex, headless."),
]
Channels = Annotated[
    list[str] | None,
    typer.Option(
        "--discord", metavar="CHANNEL_ID", help="Join this channel, with NUNCHI_DISCORD_TOKEN."
    ),
]
WebSocket = Annotated[
    bool,
    typer.Option("--websocket", help="Serve JSON lines on a port, with NUNCHI_WEBSOCKET_TOKEN."),
]
Stdio = Annotated[bool, typer.Option("--stdio", help="Speak JSON lines instead of plain text.")]


@dataclass(frozen=True)
class AgentOptions:
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    attention: str | None = None
    agent: str | None = None
    discord: Sequence[str] | None = None
    websocket: bool = False
    stdio: bool = False

    def __bool__(self) -> bool:
        return any(value not in (None, False, []) for value in astuple(self))

    def config(self) -> "Config":
        """Raises `ConfigError`, with each problem under the option that caused it."""
        from nunchi_actors.config import from_document, quick_document

        try:
            return from_document(quick_document(**self.tables()), Path.cwd())
        except ConfigError as error:
            raise ConfigError(*map(_under_its_option, error.problems)) from None

    def tables(self) -> dict[str, Keys | None]:
        """The one agent's tables, as a file would give them: the arguments of `quick_document`."""
        participant, attention = self._program() if self.agent else (self._model(), None)
        if self.attention is not None:
            attention = _judge(self.attention)
        self._point_at_server([table for table in (participant, attention) if table])
        return {"participant": participant, "attention": attention, "transport": self._transport()}

    def _model(self) -> Keys | None:
        return None if self.model is None else _provider(self.model, "--model")

    def _program(self) -> tuple[Keys, Keys | None]:
        if self.agent not in PROGRAMS:
            raise typer.BadParameter(f"it must be {' or '.join(PROGRAMS)}", param_hint="--agent")
        participant: Keys = {"kind": self.agent}
        if self.model and self.model.partition(":")[0] in PROVIDERS:
            return participant, self._model()  # The program speaks, so this model judges.
        # A Claude login is enough for real judgments.
        attention = {"kind": self.agent} if self.agent == "claude-code" else None
        return participant | {"model": self.model}, attention

    def _point_at_server(self, tables: list[Keys]) -> None:
        keys = {"base_url": self.base_url, "api_key_env": self.api_key_env}
        named = [table["kind"] for table in tables]
        served = [kind for group in (PROVIDERS, PROGRAMS) for kind in named if kind in group]
        if not served and any(keys.values()):
            option = "--base-url" if self.base_url else "--api-key-env"
            raise typer.BadParameter("it needs --model openai:NAME", param_hint=option)
        if served[:1] == ["anthropic"] and os.environ.get(ANTHROPIC_KEY):
            keys["api_key_env"] = self.api_key_env or ANTHROPIC_KEY  # Gateways take it too.
        for table in tables:
            if table["kind"] in served[:1]:  # One server's address and key must not reach another.
                table |= keys

    def _transport(self) -> Keys | None:
        asked = {"discord": self.discord, "websocket": self.websocket, "stdio": self.stdio}
        kinds = [kind for kind, value in asked.items() if value]
        if len(kinds) > 1:
            raise typer.BadParameter(f"it cannot go with --{kinds[1]}", param_hint=f"--{kinds[0]}")
        if self.discord:
            return {"kind": "discord", "rooms": list(self.discord)}
        return {"kind": kinds[0]} if kinds else None


def _under_its_option(problem: str) -> str:
    path, _, fault = problem.partition(": ")
    return next((f"{o}: {fault}" for key, o in _OPTIONS.items() if path.endswith(key)), problem)


def _judge(choice: str) -> Keys:
    from nunchi_actors.config import kinds

    kind, _, model = choice.partition(":")
    if kind in kinds.ATTENTION and kind not in (*PROVIDERS, "command"):
        return {"kind": kind, "model": model or None}
    return _provider(choice, "--attention")


def _provider(choice: str, option: str) -> Keys:
    provider, _, name = choice.partition(":")
    if provider not in PROVIDERS or not name:
        raise typer.BadParameter(
            f"{choice!r} must be openai:NAME (for any compatible server) or anthropic:NAME",
            param_hint=option,
        )
    return {"kind": provider, "model": name}
