"""`run --web`: its options, and starting the console."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from nunchi_actors.errors import ConfigError

from .links import TOKEN_VARIABLES, announce_links

if TYPE_CHECKING:
    from nunchi_actors.config import Assembly
    from nunchi_actors.runtime import Runtime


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

    @property
    def rooms(self) -> frozenset[str]:
        """The rooms that the console adds to every agent's."""
        if not self or self.no_chat:
            return frozenset()
        from nunchi_actors.transports.websocket.transport import CONSOLE_ROOM

        return frozenset({CONSOLE_ROOM})

    async def start(self, runtime: "Runtime", assembly: "Assembly", *, json_logs: bool) -> None:
        """Call it before the assembly's transports are attached."""
        from nunchi_actors.operator.web import DEFAULT_PORT, Console, Tokens
        from nunchi_actors.transports.websocket import LOOPBACK, Address, read_token

        setup = assembly.setup
        port = DEFAULT_PORT if self.port is None else self.port
        try:
            address = Address(self.host or LOOPBACK, port, allowed_origins=self.origins or ())
            given = {
                role: read_token(setup, variable, address)
                for role, variable in TOKEN_VARIABLES.items()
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
        is_watched = os.isatty(2) and not json_logs
        announce_links(
            console, setup.state_directory, given, chat=not self.no_chat, is_watched=is_watched
        )
