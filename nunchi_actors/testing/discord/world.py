"""The stand-in's state, and the changes that people and bots alike can make to it."""

import mimetypes
import re
import time
from collections.abc import Mapping
from urllib.parse import quote

from .model import (
    DIRECT,
    DISCORD_EPOCH_MS,
    PERMISSIONS,
    Bot,
    Channel,
    Guild,
    Json,
    Message,
    Session,
    User,
    time_of,
)

_EVERY_PING = {"parse": ["users", "roles", "everyone"], "replied_user": True}


class World:
    """Holds the users, servers, channels and sessions, and dispatches each change."""

    def __init__(self) -> None:
        self.origin = ""  # Of the REST server, which also serves attachments.
        self.users: dict[str, User] = {}
        self.guilds: dict[str, Guild] = {}
        self.channels: dict[str, Channel] = {}
        self.sessions: dict[str, Session] = {}
        self.files: dict[str, bytes] = {}
        self._last_id = 0

    def new_id(self) -> str:
        self._last_id = max(self._last_id + 1, (int(time.time() * 1000) - DISCORD_EPOCH_MS) << 22)
        return str(self._last_id)

    @property
    def bots(self) -> list[Bot]:
        return [user for user in self.users.values() if isinstance(user, Bot)]

    def bot_with(self, token: object) -> Bot | None:
        return next((bot for bot in self.bots if bot.token == token), None)

    def dispatch(self, event: str, data: Json, place: Channel | Guild) -> None:
        for session in self.sessions.values():
            if session.hears(event, place):
                session.push(event, data)

    def announce(self, event: str, channel: Channel) -> None:
        for session in self.sessions.values():
            if session.hears(event, channel.guild or channel):
                session.push(event, channel.shown_to(session.bot))

    def direct_channel(self, user: User, bot: Bot) -> Channel:
        for channel in self.channels.values():
            if channel.recipients == (user, bot):
                return channel
        channel = Channel(self.new_id(), None, DIRECT, None, recipients=(user, bot))
        self.channels[channel.id] = channel
        return channel

    def post(
        self,
        channel: Channel,
        author: User,
        content: str,
        *,
        reply_to: Message | None = None,
        files: Mapping[str, bytes] | None = None,
        allowed_mentions: Json | None = None,
        fields: Json | None = None,
    ) -> Message:
        message = Message(self.new_id(), channel, author, content, files=dict(files or {}))
        message.fields["attachments"] = [self._attach(*file) for file in message.files.items()]
        if reply_to is not None:
            reference = {"type": 0, "message_id": reply_to.id, **channel.where()}
            message.fields |= {"type": 19, "message_reference": reference}
            is_deleted = reply_to.id not in reply_to.channel.messages
            message.fields["referenced_message"] = None if is_deleted else reply_to.payload()
        self._find_mentions(message, _EVERY_PING if allowed_mentions is None else allowed_mentions)
        message.fields |= fields or {}
        channel.messages[message.id] = message
        self.dispatch("MESSAGE_CREATE", message.dispatched(), channel)
        return message

    def edit(self, message: Message, content: str | None, fields: Json) -> None:
        if content is not None:
            message.content = content
            message.fields["edited_timestamp"] = time_of(self.new_id())
            pinged = message.pinged  # An edit notifies nobody.
            self._find_mentions(message, _EVERY_PING)
            message.pinged = pinged
        message.fields |= fields
        self.dispatch("MESSAGE_UPDATE", message.dispatched(), message.channel)

    def react(self, message: Message, user: User, emoji: str, *, add: bool) -> None:
        if ((user.id, emoji) in message.reactions) == add:
            return
        message.reactions ^= {(user.id, emoji)}
        name, _, emoji_id = emoji.partition(":")
        data = {
            "user_id": user.id,
            "message_id": message.id,
            "emoji": {"id": emoji_id or None, "name": name},
            "burst": False,
            "type": 0,
            **message.channel.where(),
            **({"member": user.member()} if add and message.channel.guild else {}),
        }
        self.dispatch(f"MESSAGE_REACTION_{'ADD' if add else 'REMOVE'}", data, message.channel)

    def guild_payload(self, guild: Guild) -> Json:
        everyone = _role(guild.id, "@everyone") | {"permissions": str(sum(PERMISSIONS.values()))}
        managed = [
            _role(bot.role_id, bot.name) | {"managed": True, "tags": {"bot_id": bot.id}}
            for bot in self.bots
        ]
        roles = [everyone, *managed, *(_role(*role) for role in guild.roles.items())]
        about = {"id": guild.id, "name": guild.name, "owner_id": guild.id}
        return {**about, "roles": roles, "emojis": guild.emoji_payloads()}

    def guild_created(self, guild: Guild, bot: Bot) -> Json:
        channels = [channel for channel in self.channels.values() if channel.guild is guild]
        return self.guild_payload(guild) | {
            "unavailable": False,
            "member_count": len(self.users),
            "members": [bot.member()],
            "channels": [channel.shown_to(bot) for channel in channels if not channel.parent],
            "threads": [
                c.payload()
                for c in channels
                if c.parent and not c.archived and c.allows(bot, "view_channel")
            ],
        }

    def _attach(self, name: str, data: bytes) -> Json:
        file_id = self.new_id()
        self.files[file_id] = data
        url = f"{self.origin}/attachments/{file_id}/{quote(name, safe='')}"
        attachment = {"id": file_id, "filename": name, "size": len(data)}
        content_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        return {**attachment, "url": url, "proxy_url": url, "content_type": content_type}

    def _find_mentions(self, message: Message, allowed: Json) -> None:
        def found(kind: str, pattern: str) -> list[str]:
            keys = dict.fromkeys(re.findall(pattern, message.content))
            return [
                k for k in keys if kind in allowed.get("parse", ()) or k in allowed.get(kind, ())
            ]

        users = [key for key in found("users", r"<@!?(\d+)>") if key in self.users]
        replied = message.fields.get("referenced_message")
        if replied and allowed.get("replied_user") and replied["author"]["id"] in self.users:
            users = list(dict.fromkeys([*users, replied["author"]["id"]]))
        roles = found("roles", r"<@&(\d+)>")
        everyone = bool(found("everyone", "@(everyone|here)"))
        message.pinged = (*users, *roles, *(["everyone"] if everyone else []))
        message.fields |= {
            "mentions": [self.users[key].payload() for key in users],
            "mention_roles": roles,
            "mention_everyone": everyone,
        }


def _role(role_id: str, name: str) -> Json:
    flags = {"hoist": False, "managed": False, "mentionable": True, "flags": 0}
    return {"id": role_id, "name": name, "permissions": "0", "position": 0, "color": 0, **flags}
