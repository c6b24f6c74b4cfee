"""The stand-in as a test holds it: how to reach it, break it, and see what the bot did."""

from collections.abc import Callable
from typing import TypeVar

import trio

from nunchi_actors.transports.discord import Account
from nunchi_actors.transports.discord.settings import API_URL_ENV, GATEWAY_URL_ENV

from .endpoints import Endpoints
from .faults import Fault
from .gateway import INVALID_SESSION, RECONNECT, Gateway
from .model import Bot, Channel, Json, Message
from .people import People
from .rest import API, ROUTES, Rest
from .server import Request

Result = TypeVar("Result")

PATIENCE_SECONDS = 120.0


class StandIn(People):
    """It remembers everything, so it suits a test and not a long life."""

    def __init__(self, heartbeat_seconds: float, rate_limit: tuple[int, float] | None) -> None:
        super().__init__()
        self.gateway = Gateway(self.world, heartbeat_seconds)
        self.endpoints = Endpoints(self.world, self.gateway, self.interactions)
        self.rest = Rest(self.world, self.endpoints, rate_limit)

    # Reaching it.

    @property
    def api_url(self) -> str:
        return self.world.origin + API

    @property
    def gateway_url(self) -> str:
        return self.gateway.url

    def account(self, bot: Bot | None = None) -> Account:
        return Account((bot or self.bot).token, api_url=self.api_url, gateway_url=self.gateway_url)

    def environment(self, bot: Bot | None = None) -> dict[str, str]:
        """The variables that point `nunchi-trio` here."""
        return {
            "NUNCHI_DISCORD_TOKEN": (bot or self.bot).token,
            API_URL_ENV: self.api_url,
            GATEWAY_URL_ENV: self.gateway_url,
        }

    # Seeing what bots did.

    @property
    def posts(self) -> list[Message]:
        """Every message that a bot's request has stored, in order."""
        return list(self.endpoints.posts)

    def requests(self, kind: str | None = None) -> list[Request]:
        return [request for request in self.rest.requests if kind in (None, request.kind)]

    def is_connected(self, bot: Bot | None = None) -> bool:
        return any(
            each.session and each.session.bot is (bot or self.bot) and not each.is_frozen
            for each in self.gateway.connections
        )

    async def wait_for(
        self, condition: Callable[[], Result | None], seconds: float = PATIENCE_SECONDS
    ) -> Result:
        """The first true result of `condition`, which may look at anything at all."""
        with trio.move_on_after(seconds):
            while True:
                if result := condition():
                    return result
                await trio.sleep(0.01)
        raise TimeoutError(f"the condition never held; the last requests: {self.requests()[-5:]}")

    async def wait_for_posts(self, count: int, seconds: float = PATIENCE_SECONDS) -> list[Message]:
        await self.wait_for(lambda: len(self.endpoints.posts) >= count, seconds)
        return self.posts

    async def wait_connected(self, bot: Bot | None = None) -> None:
        """From now on, the bot hears what is said as live events."""
        await self.wait_for(lambda: self.is_connected(bot))

    # Breaking it.

    def inject(self, *faults: Fault) -> None:
        """Each fault takes the next request of its kind."""
        for fault in faults:
            self.rest.faults[_route(fault.on)].append(fault)

    def remove_routes(self, *kinds: str) -> None:
        """These answer 404 from now on, as they would behind a narrow proxy."""
        self.rest.removed_routes.update(map(_route, kinds))

    def redeliver(self, message: Message) -> None:
        self.dispatch("MESSAGE_CREATE", message.dispatched(), message.channel)

    def dispatch(self, event: str, data: Json, channel: Channel | None = None) -> None:
        """Any event, however malformed, for the bots that can see the channel."""
        self.world.dispatch(event, data, channel or self.channel)

    def send_frame(self, frame: Json | str) -> None:
        for connection in self.gateway.connections:
            connection.send(frame)

    def disconnect(self, code: int = 4000) -> None:
        """Close every connection. Sessions stay, and keep their events for a resume."""
        for connection in self.gateway.connections:
            connection.close(code)

    def ask_to_reconnect(self) -> None:
        self.send_frame({"op": RECONNECT, "d": None})

    def freeze(self) -> None:
        """Present connections stay open and fall silent: no events, no heartbeat answers."""
        for connection in self.gateway.connections:
            connection.is_frozen = True

    def end_sessions(self) -> None:
        """Nothing can be resumed, so what is said before the next IDENTIFY is missed."""
        self.world.sessions.clear()
        self.send_frame({"op": INVALID_SESSION, "d": False})

    def take_gateway_down(self) -> None:
        self.gateway.is_down = True
        self.disconnect()

    def bring_gateway_up(self) -> None:
        self.gateway.is_down = False


def _route(kind: str) -> str:
    if kind not in ROUTES:
        raise ValueError(f"no route is named {kind!r}; choose from {', '.join(ROUTES)}")
    return kind
