"""The line protocol over WebSocket. Any client may feed any room, and all hear every post."""

import itertools
import json
import logging
import re
from collections.abc import Collection, Iterator, Sequence

import trio
from attrs import evolve

from nunchi_actors.ports import Delivery, Effect, Outlet, Venue
from nunchi_actors.transports.encodings import decode_leniently
from nunchi_actors.transports.lines import (
    MAX_LINE_BYTES,
    BadLine,
    Delete,
    Hub,
    Incoming,
    Observe,
    Seat,
    Stop,
    post_line,
)

from .access import Address, Refused, check_tokens, role_of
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


class WebSocketTransport(Outlet):
    name = "websocket"

    def __init__(
        self,
        seats: Sequence[Seat],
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
        self._names = ReservedNames(self.agents, operators)
        self._admissions = Admissions(max_clients)
        self._confirm_reads = confirm_reads
        self._slow_seconds = slow_seconds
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
        if not self._peers:
            with trio.move_on_after(RECONNECT_SECONDS):
                await self._waiting_for_a_peer.park()

    async def send(self, effect: Effect) -> Delivery:
        line = post_line(effect)
        parcels = [peer.offer(line, confirm=self._confirm_reads) for peer in self._peers]
        if await first_taken(parcels):
            return await self._hub.posted(effect)
        if any(parcel.was_begun for parcel in parcels):
            return Delivery(status="unknown", detail="the client was lost during the post")
        return Delivery(status="unavailable", detail="no client is connected")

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
    text = frame if isinstance(frame, str) else decode_leniently(frame)[0]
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
