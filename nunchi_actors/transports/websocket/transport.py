"""The `websocket` transport and its settings. Any client may feed any room; all hear each post."""

import itertools
import json
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import trio
from attrs import evolve, field, frozen
from attrs.validators import optional

from nunchi_actors.decoding import NotText, decode
from nunchi_actors.errors import ConfigError, TransportError
from nunchi_actors.ports import Agent, Delivery, Effect, Finding, Outlet, Setup, Venue
from nunchi_actors.ports.validators import at_least, name
from nunchi_actors.transports.common.sending import Backlog
from nunchi_actors.transports.lines import (
    MAX_LINE_BYTES,
    BadLine,
    Delete,
    Hub,
    Incoming,
    LineSeat,
    Observe,
    Stop,
    post_line,
)

from .access import LOOPBACK, Address, Refused, as_hosts, as_origins, check_tokens, is_port, role_of
from .exchange import Exchange
from .names import ReservedNames
from .peers import SLOW_SECONDS, Admissions, Peer, first_taken
from .server import Server

logger = logging.getLogger(__name__)

DEFAULT_PORT = 8765
MAX_CLIENTS = 64
RECONNECT_SECONDS = 3.0  # How long a post waits for a client when there is none.
# An agent's room is known by its id alone, so a client that named this one would be inside it.
CONSOLE_ROOM = "web-console"

_OBJECT_ON_A_LINE = re.compile(r"^\{.*\}[ \t\r]*$", re.MULTILINE)

MIN_PUBLIC_TOKEN_LENGTH = 16
_MAKE_ONE = "`openssl rand -hex 24` makes a good one"


class WebSocketTransport(Outlet):
    """Serves the line protocol over WebSocket."""

    name = "websocket"

    def __init__(
        self,
        seats: Sequence[LineSeat],
        *,
        token: str,
        operator_token: str | None = None,
        address: Address = Address(port=DEFAULT_PORT),  # noqa: B008
        operators: Collection[str] = (),
        max_clients: int = MAX_CLIENTS,
        confirm_reads: bool = False,
        slow_seconds: float = SLOW_SECONDS,
    ) -> None:
        check_tokens(token, operator_token)
        self.agents = tuple(seat.agent for seat in seats)
        self._seats = seats
        self._tokens = {"chat": token, "operator": operator_token}
        self._server = Server(
            "the websocket transport",
            address,
            "change its host or port",
            allow_with="allowed_hosts or allowed_origins",
        )
        self._names = ReservedNames(lambda: self._hub.agents(), operators)
        self._admissions = Admissions(max_clients)
        self._confirm_reads = confirm_reads
        self._slow_seconds = slow_seconds
        self._backlog = Backlog()
        self._peers: set[Peer] = set()
        self._waiting_for_a_peer = trio.lowlevel.ParkingLot()
        self._client_numbers = itertools.count(1)

    @property
    def url(self) -> str:
        return f"ws://{self._server.address.authority}"

    async def run(
        self, venue: Venue, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        self._hub = Hub(self.name, self._seats, venue, self)
        async with self._server.listening() as listeners:
            logger.info("listening on %s", self.url)
            task_status.started()
            await self._server.serve(listeners, self._attend)

    async def ready(self) -> None:
        while await self._has_peer():
            await self._backlog.reserve()
            if self._peers:
                return

    async def send(self, effect: Effect) -> Delivery:
        line = post_line(effect)
        parcels = [peer.offer(line, confirm=self._confirm_reads) for peer in self._peers]
        with self._backlog.sending():
            was_taken = await first_taken(parcels)
        if was_taken:
            return await self._hub.posted(effect)
        if any(parcel.was_begun for parcel in parcels):
            return Delivery(status="unknown", detail="the client was lost during the post")
        return Delivery(status="unavailable", detail="no client is connected")

    async def _has_peer(self) -> bool:
        if not self._peers:
            with trio.move_on_after(RECONNECT_SECONDS):
                await self._waiting_for_a_peer.park()
        return bool(self._peers)

    async def _attend(self, exchange: Exchange) -> None:
        request = exchange.request
        role = role_of(request, self._tokens)
        if not request.wants_websocket:
            raise Refused(426, "this port speaks WebSocket")
        wants_errors = request.parameter("errors").lower() in ("1", "true")
        frame_numbers = itertools.count(1)

        async def take(frame: str | bytes) -> None:
            number = next(frame_numbers)
            where = f"{peer.name}, frame {number}"
            for text in _objects_in(frame):
                try:
                    incoming = self._vet(self._hub.parse(text), is_operator=role == "operator")
                except BadLine as error:
                    self._hub.refuse(where, error)
                    if wants_errors:
                        report = peer.offer(_error_line(error, number))
                        # It may be queued behind a post whose pong is among the unread frames.
                        if not self._confirm_reads:
                            await report.settled.wait()
                    await trio.lowlevel.checkpoint()
                else:
                    await self._hub.deliver(where, incoming)

        with self._admissions.one(role):
            async with exchange.websocket(MAX_LINE_BYTES) as connection:
                peer = Peer(f"client {next(self._client_numbers)}", connection, self._slow_seconds)
                logger.debug("%s has connected with the %s token", peer.name, role)
                self._peers.add(peer)
                self._waiting_for_a_peer.unpark_all()
                try:
                    await peer.run(take)
                finally:
                    self._peers.remove(peer)

    def _vet(self, incoming: Incoming, *, is_operator: bool) -> Incoming:
        try:
            if incoming.room == CONSOLE_ROOM:
                raise BadLine(f"the room {CONSOLE_ROOM} belongs to the web console")
            if not is_operator and not isinstance(incoming, Observe):
                raise BadLine('"control" needs the token that operator_token_env names')
            if isinstance(incoming, Stop | Delete):
                return incoming
            actors = self._names.vet(incoming.event, incoming.actors, is_operator=is_operator)
            return evolve(incoming, actors=actors)
        except BadLine as error:
            error.room = incoming.room
            error.event_id = incoming.event.id if isinstance(incoming, Observe) else None
            raise


def _objects_in(frame: str | bytes) -> Iterator[str]:
    """A frame holds one object, however it is laid out, or several with one on each line."""
    try:
        text = frame if isinstance(frame, str) else decode(frame).text
    except NotText:
        text = "\ufffd"  # It is refused, as anything else that is no JSON.
    text = text.lstrip("\ufeff").strip()
    is_batch = "\n" in text and _OBJECT_ON_A_LINE.search(text) and not _is_json(text)
    return filter(None, map(str.strip, text.split("\n") if is_batch else [text]))


def _is_json(text: str) -> bool:
    try:
        json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return False
    return True


def _error_line(error: BadLine, frame: int) -> str:
    fields = {"kind": "error", "frame": frame, "room": error.room, "id": error.event_id}
    return json.dumps(fields | {"error": str(error)})


def read_token(setup: Setup, variable: str, address: Address) -> str:
    """Return the token in a variable. Raises `ConfigError` if it is missing or too weak."""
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
    """The `websocket` table of a configuration."""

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
            [LineSeat(agent, settings.rooms) for agent, settings in seats],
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
