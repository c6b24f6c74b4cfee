"""The stand-in as a test holds it: starting it, playing its people, breaking it and watching."""

import base64
import inspect
import secrets
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, TypeVar

import trio
from trio_websocket import WebSocketServer

from nunchi_actors.errors import sole
from nunchi_actors.transports.discord import Account
from nunchi_actors.transports.discord.settings import API_URL_ENV, GATEWAY_URL_ENV

from .gateway import INVALID_SESSION, RECONNECT, Gateway
from .interactions import Interaction, Interactions
from .model import (
    PERMISSIONS,
    PRIVATE_THREAD,
    TEXT,
    THREAD,
    Bot,
    Channel,
    Guild,
    Json,
    Message,
    User,
)
from .rest import API, ROUTES, Endpoints, Rest
from .server import Fault, RestRequest, serve_connection
from .world import World

Result = TypeVar("Result")

PATIENCE_SECONDS = 120.0

LOOPBACK = "127.0.0.1"


class People:
    """Sets the scene and plays the people in it.

    It begins with one `guild`, one `channel` (#general), one `bot` and one `user` (zoe).
    Wherever an author, a channel or a bot is left out, these are meant.
    """

    def __init__(self) -> None:
        self.world = World()
        self.interactions = Interactions(self.world)
        self.guild = self.add_guild("Stand-in")
        self.channel = self.add_channel("general")
        self.bot = self.add_bot("Vigil")
        self.user = self.add_user("zoe")

    def add_guild(self, name: str, *, id: str | None = None, has_bots: bool = True) -> Guild:
        """Add a server, with every user in it and every bot unless `has_bots` is false."""
        guild = Guild(id or self.world.new_id(), name, has_bots)
        self.world.guilds[guild.id] = guild
        return guild

    def add_channel(
        self,
        name: str,
        *,
        guild: Guild | None = None,
        type: int = TEXT,
        id: str | None = None,
        category: Channel | None = None,
        topic: str | None = None,
    ) -> Channel:
        channel = Channel(id or self.world.new_id(), name, type, guild or self.guild)
        channel.category, channel.topic = category, topic
        self.world.channels[channel.id] = channel
        self.world.announce("CHANNEL_CREATE", channel)
        return channel

    def move(self, channel: Channel, category: Channel | None) -> None:
        channel.category = category
        self.world.announce("CHANNEL_UPDATE", channel)

    def add_thread(
        self,
        name: str,
        on: Channel | Message | None = None,
        *,
        archived: bool = False,
        private: bool = False,
    ) -> Channel:
        """A thread in a channel, or one that grows from a message and so shares its id."""
        parent = on.channel if isinstance(on, Message) else on or self.channel
        thread_id = on.id if isinstance(on, Message) else self.world.new_id()
        thread = Channel(
            thread_id,
            name,
            PRIVATE_THREAD if private else THREAD,
            parent.guild,
            parent,
            archived=archived,
        )
        self.world.channels[thread.id] = thread
        if not archived:
            self.world.dispatch("THREAD_CREATE", thread.payload() | {"newly_created": True}, thread)
        if isinstance(on, Message):
            reference = {"message_id": on.id, **parent.where()}
            starter = {"message_reference": reference, "referenced_message": on.payload()}
            self.world.post(thread, on.author, "", fields={"type": 21, **starter})
        return thread

    def add_user(self, name: str, *, is_bot: bool = False, id: str | None = None) -> User:
        """Someone who joins the first server."""
        user = User(id or self.world.new_id(), name, is_bot)
        self.world.users[user.id] = user
        joined = {**user.member(), "guild_id": self.guild.id}
        self.world.dispatch("GUILD_MEMBER_ADD", joined, self.guild)
        return user

    def remove_user(self, user: User) -> None:
        left = {"user": user.payload(), "guild_id": self.guild.id}
        self.world.dispatch("GUILD_MEMBER_REMOVE", left, self.guild)

    def add_bot(self, name: str, *, id: str | None = None) -> Bot:
        bot_id = id or self.world.new_id()
        head = base64.urlsafe_b64encode(bot_id.encode()).decode().rstrip("=")
        token = f"{head}.stand-in.{secrets.token_hex(8)}"
        bot = Bot(bot_id, name, True, token=token, role_id=self.world.new_id())
        self.world.users[bot.id] = bot
        return bot

    def add_role(self, name: str) -> str:
        """Add a role, and return the text that mentions it."""
        role_id = self.world.new_id()
        self.guild.roles[role_id] = name
        role = self.world.guild_payload(self.guild)["roles"][-1]
        created = {"guild_id": self.guild.id, "role": role}
        self.world.dispatch("GUILD_ROLE_CREATE", created, self.guild)
        return f"<@&{role_id}>"

    def set_roles(self, user: User, *roles: str) -> None:
        """Give someone exactly these roles, each as its id or as `add_role` returned it."""
        user.role_ids = [role.strip("<@&>") for role in roles]
        update = {**user.member(), "guild_id": self.guild.id}
        self.world.dispatch("GUILD_MEMBER_UPDATE", update, self.guild)

    def add_emoji(self, name: str) -> str:
        """Add a custom emoji to the first server, and return the text that shows it."""
        emoji_id = self.world.new_id()
        self.guild.emojis[emoji_id] = name
        update = {"guild_id": self.guild.id, "emojis": self.guild.emoji_payloads()}
        self.world.dispatch("GUILD_EMOJIS_UPDATE", update, self.guild)
        return f"<:{name}:{emoji_id}>"

    def direct_channel(self, user: User | None = None, bot: Bot | None = None) -> Channel:
        return self.world.direct_channel(user or self.user, bot or self.bot)

    def deny(
        self, *permissions: str, channel: Channel | None = None, bot: Bot | None = None
    ) -> None:
        """Set what the bot may not do in a channel, such as "send_messages". None lifts it all."""
        channel = channel or self.channel
        channel.denied[(bot or self.bot).id] = sum(PERMISSIONS[name] for name in permissions)
        self.world.announce("CHANNEL_UPDATE", channel)

    def say(
        self,
        content: str,
        *,
        author: User | None = None,
        channel: Channel | None = None,
        reply_to: Message | None = None,
        files: Mapping[str, bytes] | None = None,
        **fields: Any,
    ) -> Message:
        """Post a message. Further keywords, such as `embeds`, go into its payload as they are."""
        channel = channel or (reply_to.channel if reply_to else self.channel)
        return self.world.post(
            channel, author or self.user, content, reply_to=reply_to, files=files, fields=fields
        )

    def say_by_webhook(self, name: str, content: str, *, channel: Channel | None = None) -> Message:
        channel = channel or self.channel
        webhook = User(str(int(channel.id) ^ 1 << 21), name, is_bot=True)
        return self.say(content, author=webhook, channel=channel, webhook_id=webhook.id)

    def end_poll(self, poll: Message, winner: str, votes: int, total: int) -> Message:
        """Post Discord's notice of the result of a message that was said with `poll=`."""
        told = {
            "poll_question_text": poll.fields["poll"]["question"]["text"],
            "victor_answer_text": winner,
            "victor_answer_votes": votes,
            "total_votes": total,
        }
        fields = [{"name": name, "value": str(value)} for name, value in told.items()]
        embeds = [{"type": "poll_result", "fields": fields}]
        return self.say("", author=poll.author, reply_to=poll, type=46, embeds=embeds)

    def forward(
        self, message: Message, *, author: User | None = None, channel: Channel | None = None
    ) -> Message:
        hidden = ("id", "channel_id", "author")
        snapshot = {key: value for key, value in message.payload().items() if key not in hidden}
        return self.say(
            "",
            author=author,
            channel=channel,
            message_reference={"type": 1, "message_id": message.id, **message.channel.where()},
            message_snapshots=[{"message": snapshot}],
        )

    def edit(self, message: Message, content: str | None = None, **fields: Any) -> None:
        """Edit a message. Without `content`, Discord updates it, as for a link preview."""
        self.world.edit(message, content, fields)

    def delete(self, *messages: Message) -> None:
        """Delete messages of one channel. Several at once are a moderator's bulk delete."""
        channel, ids = messages[0].channel, [message.id for message in messages]
        for message_id in ids:
            del channel.messages[message_id]
        if len(ids) == 1:
            self.world.dispatch("MESSAGE_DELETE", {"id": ids[0], **channel.where()}, channel)
        else:
            self.world.dispatch("MESSAGE_DELETE_BULK", {"ids": ids, **channel.where()}, channel)

    def react(
        self, message: Message, emoji: str, *, author: User | None = None, remove: bool = False
    ) -> None:
        self.world.react(message, author or self.user, emoji, add=not remove)

    def press(self, message: Message, button: str, *, user: User | None = None) -> Interaction:
        """Press a button, by its label or by the custom id that a stale client still shows."""
        custom_id = message.buttons.get(button, button)
        return self.interactions.press(message, custom_id, user or self.user)

    def command(
        self,
        words: str,
        *,
        user: User | None = None,
        channel: Channel | None = None,
        bot: Bot | None = None,
        **options: Any,
    ) -> Interaction:
        """Run a slash command that the bot has registered, such as "/nunchi stop"."""
        return self.interactions.command(
            words, options, bot or self.bot, channel or self.channel, user or self.user
        )


class StandIn(People):
    """Imitates Discord. It remembers everything, so it suits a test and not a long life."""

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

    def requests(self, kind: str | None = None) -> list[RestRequest]:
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


@asynccontextmanager
async def open_discord(
    *, heartbeat_seconds: float = 41.25, rate_limit: tuple[int, float] | None = (50, 1.0)
) -> AsyncIterator[StandIn]:
    """Run a stand-in for the length of the block.

    `rate_limit` is requests and seconds, for each route and channel. Discord's posts get 5, 5.

    It needs the real clock, as discord.py does.
    """
    discord = StandIn(heartbeat_seconds, rate_limit)
    try:
        async with trio.open_nursery() as nursery:
            web = await trio.open_tcp_listeners(0, host=LOOPBACK)
            sockets = await trio.open_tcp_listeners(0, host=LOOPBACK)
            discord.world.origin = f"http://{LOOPBACK}:{web[0].socket.getsockname()[1]}"
            discord.gateway.url = f"ws://{LOOPBACK}:{sockets[0].socket.getsockname()[1]}"
            serve = partial(serve_connection, discord.rest.handle)
            await nursery.start(trio.serve_listeners, serve, web)
            await nursery.start(WebSocketServer(discord.gateway.handle, sockets).run)
            yield discord
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = sole(group)
    else:
        return
    raise error


class _Blocking:
    """A `StandIn` whose methods run in its own thread. The `wait_` methods block."""

    def __init__(self, discord: StandIn, token: trio.lowlevel.TrioToken) -> None:
        self._discord = discord
        self._token = token

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._discord, name)
        if not inspect.ismethod(found):
            return found
        if inspect.iscoroutinefunction(found):
            return partial(self._wait, found)
        return partial(self._call, found)

    def _wait(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        return trio.from_thread.run(partial(method, *arguments, **options), trio_token=self._token)

    def _call(self, method: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Brief enough to make from another trio run, which `trio.from_thread` would refuse."""
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._token:
            return method(*arguments, **options)  # From a condition given to `wait_for`.
        result: Future[Any] = Future()

        def run() -> None:
            try:
                result.set_result(method(*arguments, **options))
            except Exception as error:
                result.set_exception(error)

        self._token.run_sync_soon(run)
        return result.result()


@contextmanager
def discord_in_thread(**options: Any) -> Iterator[Any]:
    """Like `open_discord`, for a test that is not async, such as one that runs the command."""
    started: Future[_Blocking] = Future()
    ended: Future[None] = Future()
    stop = trio.Event()

    async def serve() -> None:
        async with open_discord(**options) as discord:
            started.set_result(_Blocking(discord, trio.lowlevel.current_trio_token()))
            await stop.wait()

    def main() -> None:
        try:
            ended.set_result(trio.run(serve))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)

    thread = threading.Thread(target=main, name="discord stand-in", daemon=True)
    thread.start()
    discord = started.result()
    try:
        yield discord
    finally:
        if not ended.done():
            discord._token.run_sync_soon(stop.set)
        thread.join()
        ended.result()
