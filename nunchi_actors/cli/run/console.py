"""`run --web`: its options, and starting the console."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from nunchi_actors.config import Assembly
    from nunchi_actors.runtime import Runtime

logger = logging.getLogger(__name__)

OPERATOR_TOKEN = "NUNCHI_WEB_OPERATOR_TOKEN"
CHAT_TOKEN = "NUNCHI_WEB_CHAT_TOKEN"
METRICS_TOKEN = "NUNCHI_WEB_METRICS_TOKEN"
LINKS_NAME = "console-links"
TOKEN_VARIABLES = frozenset({OPERATOR_TOKEN, CHAT_TOKEN, METRICS_TOKEN})

Enabled = Annotated[
    bool, typer.Option("--web", help="Serve the web console, /health and /metrics.")
]
Port = Annotated[
    int | None,
    typer.Option(
        "--web-port", metavar="PORT", min=0, max=65535, help="Its port: 8642, or 0 for a free one."
    ),
]
Host = Annotated[
    str | None, typer.Option("--web-host", metavar="ADDRESS", help="Its address: 127.0.0.1.")
]
Origins = Annotated[
    list[str] | None,
    typer.Option("--web-origin", metavar="URL", help="Where a proxy serves it, if one does."),
]
NoChat = Annotated[bool, typer.Option("--web-no-chat", help="Leave out its chat room.")]


@dataclass(frozen=True)
class ConsoleOptions:
    """True if any of the options was given."""

    enabled: bool = False
    port: int | None = None
    host: str | None = None
    origins: list[str] | None = None
    no_chat: bool = False

    def __bool__(self) -> bool:
        return any((self.enabled, self.port is not None, self.host, self.origins, self.no_chat))

    async def start(self, runtime: "Runtime", assembly: "Assembly", *, json_logs: bool) -> None:
        """Call it before the assembly's transports are attached."""
        from nunchi_actors.errors import ConfigError
        from nunchi_actors.operator.web import DEFAULT_PORT, Console, Tokens
        from nunchi_actors.transports.websocket import LOOPBACK, Address, read_token

        setup = assembly.setup
        port = DEFAULT_PORT if self.port is None else self.port
        variables = {"operator": OPERATOR_TOKEN, "chat": CHAT_TOKEN, "metrics": METRICS_TOKEN}
        try:
            address = Address(self.host or LOOPBACK, port, allowed_origins=self.origins or ())
            given = {
                role: read_token(setup, variable, address)
                for role, variable in variables.items()
                if setup.environ.get(variable, "").strip()
            }
            tokens = Tokens(**given)
        except ValueError as error:
            raise ConfigError(f"--web: {error}") from None
        console = Console(
            runtime,
            setup.state_directory,
            assembly.agents,
            address=address,
            tokens=tokens,
            chat=not self.no_chat,
            transports=assembly.transports,
        )
        await runtime.start_service("console", console)
        links = [("operator", "console, for you alone", console.operator_link)]
        if not self.no_chat:
            links.append(("chat", "chat room, to share", console.chat_link))
        file = setup.state_directory / LINKS_NAME
        _write_private(file, [f"{role} {link}" for role, _, link in links if role not in given])
        for role, title, link in links:
            # A token that the operator chose outlives this process, and JSON logs get shipped.
            if role in given:
                link = f"{console.url} (sign in with {variables[role]})"
            elif json_logs:
                link = f"{console.url} (the link with its token is in {file})"
            logger.info("%s: %s", title, link)


def _write_private(file: Path, lines: list[str]) -> None:
    try:
        file.unlink(missing_ok=True)
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            opened.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        logger.warning("%s cannot be written: %s", file, error.strerror)
