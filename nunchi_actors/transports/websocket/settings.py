"""The `websocket` table of a configuration."""

from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, field, frozen
from attrs.validators import optional

from nunchi_actors.errors import ConfigError, TransportError
from nunchi_actors.ports import Agent, Finding, Setup
from nunchi_actors.ports.validators import at_least, name
from nunchi_actors.transports.lines import Seat

from .access import LOOPBACK, Address, as_hosts, as_origins, check_tokens, is_port
from .server import Server
from .transport import DEFAULT_PORT, MAX_CLIENTS, WebSocketTransport

MIN_PUBLIC_TOKEN_LENGTH = 16
_MAKE_ONE = "`openssl rand -hex 24` makes a good one"


def read_token(setup: Setup, variable: str, address: Address) -> str:
    try:
        token = setup.secret(variable)
        check_tokens(token)
    except ConfigError as error:
        raise ConfigError(f"{error}; {_MAKE_ONE}") from None
    except ValueError as error:
        raise ConfigError(f"{variable}: {error}; {_MAKE_ONE}") from None
    if len(token) < MIN_PUBLIC_TOKEN_LENGTH and not address.is_loopback:
        raise ConfigError(
            f"{variable}: a token that guards {address.host} needs {MIN_PUBLIC_TOKEN_LENGTH}"
            f" characters or more; {_MAKE_ONE}"
        )
    return token


@frozen(kw_only=True)
class WebSocketSettings:
    host: str = field(default=LOOPBACK, validator=name)
    port: int = field(default=DEFAULT_PORT, validator=is_port)
    token_env: str = field(default="NUNCHI_WEBSOCKET_TOKEN", validator=name)
    operator_token_env: str | None = field(default=None, validator=optional(name))
    rooms: frozenset[str] | None = None
    operators: frozenset[str] = frozenset()
    allowed_origins: tuple[str, ...] = field(default=(), converter=as_origins)
    allowed_hosts: tuple[str, ...] = field(default=(), converter=as_hosts)
    max_clients: int = field(default=MAX_CLIENTS, validator=at_least(1))
    confirm_reads: bool = False

    @property
    def address(self) -> Address:
        origins, hosts = self.allowed_origins, self.allowed_hosts
        return Address(self.host, self.port, allowed_origins=origins, allowed_hosts=hosts)

    def share_key(self) -> object:
        return ("websocket", self.host, self.port)

    @classmethod
    def build(
        cls, setup: Setup, seats: Sequence[tuple[Agent, "WebSocketSettings"]]
    ) -> WebSocketTransport:
        first = seats[0][1]
        if any(evolve(settings, rooms=first.rooms) != first for _, settings in seats):
            agents = " and ".join(agent.id for agent, _ in seats)
            raise ConfigError(
                f"{agents} share port {first.port}, so their tables may differ only in `rooms`"
            )
        token, operator_token = first._tokens(setup)
        return WebSocketTransport(
            [Seat(agent, settings.rooms) for agent, settings in seats],
            token=token,
            operator_token=operator_token,
            address=first.address,
            operators=first.operators,
            max_clients=first.max_clients,
            confirm_reads=first.confirm_reads,
        )

    async def probe(self, setup: Setup, agent_id: str) -> Mapping[str, Any]:
        return {"listens_on": f"ws://{self.address.authority}"}

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        try:
            self._tokens(setup)
            token = Finding("ok", "websocket token", f"{self.token_env} is set")
        except ConfigError as error:
            problem, _, remedy = str(error).partition("; ")
            token = Finding("failed", "websocket token", problem, remedy)
        try:
            async with Server("it", self.address, "").listening():
                port = Finding("ok", "websocket port", f"{self.address.authority} is free")
        except TransportError as error:
            remedy = "unless this agent is running already, change host or port"
            port = Finding("warning", "websocket port", str(error).removesuffix("; "), remedy)
        return [token, port]

    def _tokens(self, setup: Setup) -> tuple[str, str | None]:
        token = read_token(setup, self.token_env, self.address)
        if self.operator_token_env is None:
            return token, None
        operator_token = read_token(setup, self.operator_token_env, self.address)
        if operator_token == token:
            raise ConfigError(
                f"{self.operator_token_env} holds the same token as {self.token_env}; {_MAKE_ONE}"
            )
        return token, operator_token
