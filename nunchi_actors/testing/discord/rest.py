"""The REST API: authentication, faults, rate limits, and each route with Discord's error codes."""

import re
from collections import defaultdict, deque
from typing import Any
from urllib.parse import unquote

import trio

from .gateway import Gateway
from .interactions import Interactions
from .model import Bot, Channel, Guild, Json, Message
from .server import Bucket, Fault, Refusal, RestRequest, RestResponse, rate_limited
from .world import World

MESSAGE_LIMIT = 2000
NONCE_LIMIT = 25
NONCE_SECONDS = 120.0
_CUSTOM_EMOJI = re.compile(r"<a?(:\w+:)(\d+)>")
_STRIPPED = re.compile("[\x00\u202e]")  # Discord documents that it strips some, but not which.

API = "/api/v10"
_CHANNEL = API + r"/channels/(\d+)"
ROUTES = {
    "login": f"GET {API}/users/@me",
    "application": f"GET {API}(?:/oauth2)?/applications/@me",
    "gateway": f"GET {API}/gateway/bot",
    "guild": rf"GET {API}/guilds/(\d+)",
    "channels": rf"GET {API}/guilds/(\d+)/channels",
    "member": rf"GET {API}/guilds/(\d+)/members/(\d+)",
    "channel": f"GET {_CHANNEL}",
    "direct": f"POST {API}/users/@me/channels",
    "history": f"GET {_CHANNEL}/messages",
    "post": f"POST {_CHANNEL}/messages",
    "edit": rf"PATCH {_CHANNEL}/messages/(\d+)",
    "react": rf"(?:PUT|DELETE) {_CHANNEL}/messages/(\d+)/reactions/([^/]+)/@me",
    "typing": f"POST {_CHANNEL}/typing",
    "commands": rf"(?:GET|POST) {API}/applications/(\d+)/commands",
    "callback": rf"POST {API}/interactions/\d+/([^/]+)/callback",
    "follow_up": rf"(?:POST|PATCH) {API}/webhooks/\d+/([^/]+)(?:/messages/@original)?",
    "attachment": r"GET /attachments/(\d+)/[^/]+",
}
_NEED_NO_TOKEN = ("callback", "follow_up", "attachment")


class Endpoints:
    """Does what each route asks. A public method returns the body, or None for 204."""

    def __init__(self, world: World, gateway: Gateway, interactions: Interactions) -> None:
        self.posts: list[Message] = []
        self.closed_direct_messages: set[str] = set()
        self._world = world
        self._gateway = gateway
        self._interactions = interactions
        self._nonces: dict[tuple[str, str], tuple[float, Message]] = {}

    def login(self, bot: Bot, request: RestRequest) -> Json:
        return bot.payload()

    def application(self, bot: Bot, request: RestRequest) -> Json:
        about = {"id": bot.id, "name": bot.name, "description": "", "icon": None, "verify_key": ""}
        access = {"bot_public": False, "bot_require_code_grant": False, "owner": bot.payload()}
        return {**about, **access, "flags": bot.flags}

    def gateway(self, bot: Bot, request: RestRequest) -> Json:
        limit = {"total": 1000, "remaining": bot.sessions_left, "reset_after": 86_400_000}
        starts = {**limit, "max_concurrency": 1}
        return {"url": self._gateway.url, "shards": 1, "session_start_limit": starts}

    def guild(self, bot: Bot, request: RestRequest, guild_id: str) -> Json:
        return self._world.guild_payload(self._guild(guild_id))

    def channels(self, bot: Bot, request: RestRequest, guild_id: str) -> list[Json]:
        guild = self._guild(guild_id)
        here = (c for c in self._world.channels.values() if c.guild is guild and not c.parent)
        return [channel.payload() for channel in here if channel.allows(bot, "view_channel")]

    def member(self, bot: Bot, request: RestRequest, guild_id: str, user_id: str) -> Json:
        self._guild(guild_id)
        if user_id not in self._world.users:
            raise Refusal(404, 10007, "Unknown Member")
        return self._world.users[user_id].member()

    def channel(self, bot: Bot, request: RestRequest, channel_id: str) -> Json:
        return self._channel(bot, channel_id).payload()

    def direct(self, bot: Bot, request: RestRequest) -> Json:
        user = self._world.users.get(str(request.json["recipient_id"]))
        if user is None:
            raise Refusal(400, 50033, "Invalid Recipient(s)")
        return self._world.direct_channel(user, bot).payload()

    def history(self, bot: Bot, request: RestRequest, channel_id: str) -> list[Json]:
        channel, query = self._channel(bot, channel_id), request.query
        limit = int(query.get("limit", 50))
        if not 1 <= limit <= 100:
            raise Refusal(400, 50035, "Invalid Form Body")
        if not channel.allows(bot, "read_message_history"):
            return []
        after, before = int(query.get("after", 0)), int(query.get("before", 1 << 64))
        between = [each for each in channel.messages.values() if after < int(each.id) < before]
        page = between[:limit] if "after" in query else between[-limit:]
        return [message.payload() for message in reversed(page)]

    def post(self, bot: Bot, request: RestRequest, channel_id: str) -> Json:
        channel, body = self._channel(bot, channel_id), request.json
        self._require(bot, channel, "send_messages" + "_in_threads" * bool(channel.parent))
        if channel.locked:
            raise Refusal(403, 160005, "Thread is locked")
        if request.files:
            self._require(bot, channel, "attach_files")
        if any(user.id in self.closed_direct_messages for user in channel.recipients):
            raise Refusal(403, 50007, "Cannot send messages to this user")
        content, nonce = body.get("content") or "", str(body.get("nonce") or "")
        if len(content) > MESSAGE_LIMIT or len(nonce) > NONCE_LIMIT:
            raise Refusal(400, 50035, "Invalid Form Body")
        if not (content.strip() or request.files or body.get("embeds")):
            raise Refusal(400, 50006, "Cannot send an empty message")
        expiry, earlier = self._nonces.get((bot.id, nonce), (0, None))
        if earlier and nonce and body.get("enforce_nonce") and trio.current_time() < expiry:
            return earlier.payload()
        message = self._world.post(
            channel,
            bot,
            self._as_stored(content),
            reply_to=self._reply_target(bot, channel, body.get("message_reference")),
            files=request.files,
            allowed_mentions=body.get("allowed_mentions"),
            fields={k: body[k] for k in ("nonce", "components", "embeds", "flags") if k in body},
        )
        self._nonces[bot.id, nonce] = (trio.current_time() + NONCE_SECONDS, message)
        self.posts.append(message)
        return message.payload()

    def edit(self, bot: Bot, request: RestRequest, channel_id: str, message_id: str) -> Json:
        message, body = self._message(bot, channel_id, message_id), request.json
        if message.author is not bot:
            raise Refusal(403, 50005, "Cannot edit a message authored by another user")
        if len(body.get("content") or "") > MESSAGE_LIMIT:
            raise Refusal(400, 50035, "Invalid Form Body")
        fields = {key: body[key] for key in ("components", "embeds") if key in body}
        self._world.edit(message, body.get("content"), fields)
        return message.payload()

    def react(
        self, bot: Bot, request: RestRequest, channel_id: str, message_id: str, emoji: str
    ) -> None:
        message, emoji = self._message(bot, channel_id, message_id), unquote(emoji)
        if emoji.isascii() and not emoji.partition(":")[2].isdecimal():
            raise Refusal(400, 10014, "Unknown Emoji")
        if request.method == "PUT":
            self._require(bot, message.channel, "add_reactions")
            if message.author.blocks_bots:
                raise Refusal(403, 90001, "Reaction was blocked")
        self._world.react(message, bot, emoji, add=request.method == "PUT")

    def typing(self, bot: Bot, request: RestRequest, channel_id: str) -> None:
        self._channel(bot, channel_id)

    def commands(self, bot: Bot, request: RestRequest, application_id: str) -> Any:
        if application_id != bot.id:
            raise Refusal(403, 50001, "Missing Access")
        if request.method == "GET":
            return bot.commands
        command = {**request.json, "id": self._world.new_id(), "application_id": bot.id}
        bot.commands[:] = [*(c for c in bot.commands if c["name"] != command["name"]), command]
        return command

    def callback(self, bot: None, request: RestRequest, token: str) -> None:
        self._interactions.call_back(token, request.json)

    def follow_up(self, bot: None, request: RestRequest, token: str) -> Json:
        self._interactions.follow_up(token, request.json, edits=request.method == "PATCH")
        return {"id": self._world.new_id(), "content": request.json.get("content", "")}

    def attachment(self, bot: None, request: RestRequest, file_id: str) -> bytes:
        if file_id not in self._world.files:
            raise Refusal(404, 0, "404: Not Found")
        return self._world.files[file_id]

    def _as_stored(self, content: str) -> str:
        """Strip what could upset a client, and reduce an emoji of no known server to its name."""
        usable = {key for guild in self._world.guilds.values() for key in guild.emojis}
        content = _CUSTOM_EMOJI.sub(lambda m: m[0] if m[2] in usable else m[1], content)
        return _STRIPPED.sub("", content).strip()

    def _guild(self, guild_id: str) -> Guild:
        if guild_id not in self._world.guilds or not self._world.guilds[guild_id].has_bots:
            raise Refusal(404, 10004, "Unknown Guild")
        return self._world.guilds[guild_id]

    def _channel(self, bot: Bot, channel_id: str) -> Channel:
        channel = self._world.channels.get(channel_id)
        if channel is None:
            raise Refusal(404, 10003, "Unknown Channel")
        if not channel.allows(bot, "view_channel"):
            raise Refusal(403, 50001, "Missing Access")
        return channel

    def _message(self, bot: Bot, channel_id: str, message_id: str) -> Message:
        message = self._channel(bot, channel_id).messages.get(message_id)
        if message is None:
            raise Refusal(404, 10008, "Unknown Message")
        return message

    def _require(self, bot: Bot, channel: Channel, permission: str) -> None:
        if not channel.allows(bot, permission):
            raise Refusal(403, 50013, "Missing Permissions")

    def _reply_target(self, bot: Bot, channel: Channel, reference: Json | None) -> Message | None:
        if not reference:
            return None
        self._require(bot, channel, "read_message_history")
        target = channel.messages.get(str(reference["message_id"]))
        if target is None and reference.get("fail_if_not_exists", True):
            raise Refusal(400, 50035, "Invalid Form Body")
        return target


class Rest:
    """Takes a request through authentication, faults and rate limits to its endpoint."""

    def __init__(
        self, world: World, endpoints: Endpoints, rate_limit: tuple[int, float] | None
    ) -> None:
        self.requests: list[RestRequest] = []
        self.faults: defaultdict[str, deque[Fault]] = defaultdict(deque)
        self.removed_routes: set[str] = set()
        self._world = world
        self._endpoints = endpoints
        self._rate_limit = rate_limit
        self._buckets: dict[tuple[str, ...], Bucket] = {}

    async def handle(self, request: RestRequest) -> RestResponse | None:
        self.requests.append(request)
        for kind, pattern in ROUTES.items():
            if found := re.fullmatch(pattern, f"{request.method} {request.path}"):
                request.kind = kind
                if kind not in self.removed_routes:
                    return await self._with_fault(request, found.groups())
        return Refusal(404, 0, "404: Not Found").response

    async def _with_fault(
        self, request: RestRequest, arguments: tuple[str, ...]
    ) -> RestResponse | None:
        faults = self.faults[request.kind]
        fault = faults.popleft() if faults else Fault()
        response = self._within_limits(request, arguments) if fault.takes_effect else None
        if fault.hold is not None:
            await fault.hold.wait()
        await trio.sleep(fault.delay_seconds)
        if fault.reset:
            return None
        if fault.status is not None:
            return fault.response(fault.status)
        if response is not None and fault.altered:
            response.body = {**response.body, **fault.altered}
        return response

    def _within_limits(self, request: RestRequest, arguments: tuple[str, ...]) -> RestResponse:
        if self._rate_limit is None or request.kind in _NEED_NO_TOKEN:
            return self._answer(request, arguments)
        key = (request.headers.get("authorization", ""), request.kind, *arguments[:1])
        bucket = self._buckets.setdefault(key, Bucket(*self._rate_limit))
        allowed = bucket.take()
        response = self._answer(request, arguments) if allowed else rate_limited(bucket.reset_after)
        response.headers |= bucket.headers(request.kind)
        return response

    def _answer(self, request: RestRequest, arguments: tuple[str, ...]) -> RestResponse:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bot = self._world.bot_with(token) if scheme == "Bot" else None
        if bot is None and request.kind not in _NEED_NO_TOKEN:
            return Refusal(401, 0, "401: Unauthorized").response
        try:
            body = getattr(self._endpoints, request.kind)(bot, request, *arguments)
        except Refusal as refusal:
            return refusal.response
        except (AttributeError, KeyError, TypeError, ValueError):
            return Refusal(400, 50035, "Invalid Form Body").response
        return RestResponse(204 if body is None else 200, body)
