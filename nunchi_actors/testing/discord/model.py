"""The things that exist in the stand-in, each with its payload as Discord documents it."""

from collections import deque
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import trio
from attrs import define, field

Json = dict[str, Any]

DISCORD_EPOCH_MS = 1_420_070_400_000
TEXT, DIRECT, VOICE, CATEGORY, THREAD, PRIVATE_THREAD, FORUM = 0, 1, 2, 4, 11, 12, 15
PERMISSIONS = {
    "add_reactions": 1 << 6,
    "view_channel": 1 << 10,
    "send_messages": 1 << 11,
    "attach_files": 1 << 15,
    "read_message_history": 1 << 16,
    "connect": 1 << 20,
    "send_messages_in_threads": 1 << 38,
}

REPLAY_EVENTS = 100_000
MEMBERS_INTENT = 1 << 1
CONTENT_INTENT = 1 << 15
# The intent that an event needs: in a server, and in direct messages.
_INTENTS = {
    "MESSAGE_REACTION": (1 << 10, 1 << 13),
    "MESSAGE": (1 << 9, 1 << 12),
    "GUILD_EMOJIS": (1 << 3, 0),
    "GUILD_MEMBER": (MEMBERS_INTENT, 0),
    "THREAD_MEMBERS": (MEMBERS_INTENT, 0),
}


def time_of(snowflake: str) -> str:
    milliseconds = (int(snowflake) >> 22) + DISCORD_EPOCH_MS
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat()


@define(eq=False)
class User:
    """A person, or a bot that a test plays."""

    id: str
    name: str
    is_bot: bool = False
    role_ids: list[str] = field(factory=list, kw_only=True)
    blocks_bots: bool = field(default=False, kw_only=True)  # So they cannot react to this user.

    @property
    def mention(self) -> str:
        return f"<@{self.id}>"

    @property
    def actor_id(self) -> str:
        return f"discord:actor:{self.id}"

    def payload(self) -> Json:
        user = {"id": self.id, "username": self.name, "discriminator": "0", "avatar": None}
        return {**user, "global_name": None, **({"bot": True} if self.is_bot else {})}

    def member(self) -> Json:
        return {
            "user": self.payload(),
            "roles": [*self.role_ids, *([self.role_id] if isinstance(self, Bot) else [])],
            "joined_at": time_of(self.id),
            "deaf": False,
            "mute": False,
            "flags": 0,
        }


@define(eq=False, kw_only=True)
class Bot(User):
    """An account that can log in. Change its fields to make Discord refuse it."""

    token: str
    role_id: str  # Of the role that Discord manages for it.
    message_content_intent: bool = True
    members_intent: bool = False
    sessions_left: int = 1000
    commands: list[Json] = field(factory=list)

    @property
    def role_mention(self) -> str:
        return f"<@&{self.role_id}>"

    @property
    def flags(self) -> int:
        return self.message_content_intent << 19 | self.members_intent << 15


@define(eq=False)
class Guild:
    """A server."""

    id: str
    name: str
    has_bots: bool = True
    roles: dict[str, str] = field(factory=dict)  # Names by id, beside those of the bots.
    emojis: dict[str, str] = field(factory=dict)  # Names by id.

    def emoji_payloads(self) -> list[Json]:
        return [{"id": id, "name": name, "available": True} for id, name in self.emojis.items()]


@define(eq=False)
class Channel:
    """A channel, thread, category or direct conversation."""

    id: str
    name: str | None
    type: int
    guild: Guild | None
    parent: "Channel | None" = None
    recipients: tuple[User, ...] = ()
    archived: bool = False  # The gateway does not announce an archived thread.
    locked: bool = False  # A locked thread takes no post.
    denied: dict[str, int] = field(factory=dict)  # Permission bits, by user id.
    messages: dict[str, "Message"] = field(factory=dict, repr=False)
    category: "Channel | None" = None
    topic: str | None = None

    def allows(self, user: User, permission: str) -> bool:
        if self.guild is None:
            return user in self.recipients
        if not self.guild.has_bots:
            return False
        denied = (self.parent or self).denied.get(user.id, 0)
        if self.type == VOICE and permission == "read_message_history":
            denied |= PERMISSIONS[permission] * bool(denied & PERMISSIONS["connect"])
        return not denied & (PERMISSIONS[permission] | PERMISSIONS["view_channel"])

    def where(self) -> Json:
        return {"channel_id": self.id, **({"guild_id": self.guild.id} if self.guild else {})}

    def shown_to(self, bot: User) -> Json:
        """The payload on the gateway, which names a channel to a bot that cannot see it."""
        if self.guild is None or self.allows(bot, "view_channel"):
            return self.payload()
        veil = {
            "id": self.guild.id,
            "type": 0,
            "allow": "0",
            "deny": str(PERMISSIONS["view_channel"]),
        }
        hidden = {"name": "___hidden___", "topic": None, "last_message_id": None}
        return self.payload() | hidden | {"permission_overwrites": [veil]}

    def payload(self) -> Json:
        last_message_id = next(reversed(self.messages), None)
        channel = {"id": self.id, "type": self.type, "last_message_id": last_message_id}
        if self.guild is None:
            return {**channel, "recipients": [user.payload() for user in self.recipients[:1]]}
        channel |= {"name": self.name, "guild_id": self.guild.id}
        if self.parent is None:
            overwrites = [
                {"id": user_id, "type": 1, "allow": "0", "deny": str(bits)}
                for user_id, bits in self.denied.items()
            ]
            channel |= {"parent_id": self.category and self.category.id, "topic": self.topic}
            return {**channel, "position": 0, "permission_overwrites": overwrites}
        metadata = {
            "archived": self.archived,
            "auto_archive_duration": 1440,
            "archive_timestamp": time_of(self.id),
            "locked": self.locked,
        }
        counts = {"message_count": len(self.messages), "member_count": 1}
        family = {"parent_id": self.parent.id, "owner_id": self.guild.id}
        return {**channel, **counts, **family, "thread_metadata": metadata}


@define(eq=False)
class Message:
    """A stored message."""

    id: str
    channel: Channel
    author: User
    content: str
    fields: Json = field(factory=dict, repr=False)  # The rest of its payload.
    reactions: set[tuple[str, str]] = field(factory=set)  # Pairs of user id and emoji.
    pinged: tuple[str, ...] = ()  # Ids of the users and roles notified, and "everyone".
    files: dict[str, bytes] = field(factory=dict, repr=False)  # By file name.

    @property
    def event_id(self) -> str:
        return f"discord:message:{self.id}"

    @property
    def reply_to_id(self) -> str | None:
        reference: dict[str, str] = self.fields.get("message_reference") or {}
        return reference.get("message_id")

    @property
    def buttons(self) -> dict[str, str]:
        """The custom id of each button that can be pressed, by its label."""
        return {
            button["label"]: button["custom_id"]
            for row in self.fields.get("components", ())
            for button in row.get("components", ())
            if "custom_id" in button and not button.get("disabled")
        }

    def payload(self) -> Json:
        return {
            "id": self.id,
            "channel_id": self.channel.id,
            "author": self.author.payload(),
            "content": self.content,
            "timestamp": time_of(self.id),
            "edited_timestamp": None,
            "type": 0,
            "tts": False,
            "pinned": False,
            "mention_everyone": False,
            "mentions": [],
            "mention_roles": [],
            "attachments": [],
            "embeds": [],
            **self.fields,
        }

    def dispatched(self) -> Json:
        """The payload as the gateway gives it, with the server and the author's membership."""
        data = self.payload() | self.channel.where()
        if self.channel.guild and "webhook_id" not in data:
            data["member"] = {k: v for k, v in self.author.member().items() if k != "user"}
        return data


@define(eq=False)
class Session:
    """A bot's gateway session, which outlives a connection so that it can be resumed."""

    id: str
    bot: Bot
    intents: int
    shard: tuple[int, int]
    sequence: int = 0
    events: deque[Json] = field(factory=lambda: deque(maxlen=REPLAY_EVENTS))
    grown: trio.Event = field(factory=trio.Event)

    def push(self, event: str, data: Json) -> None:
        self.sequence += 1
        self.events.append({"op": 0, "t": event, "s": self.sequence, "d": data})
        self.grown.set()
        self.grown = trio.Event()

    def after(self, sequence: int) -> list[Json]:
        count = min(self.sequence - sequence, len(self.events))
        return list(islice(reversed(self.events), max(count, 0)))[::-1]

    def serves(self, guild: Guild | None) -> bool:
        shard_id, shard_count = self.shard
        if guild is None:
            return shard_id == 0
        return guild.has_bots and (int(guild.id) >> 22) % shard_count == shard_id

    def hears(self, event: str, place: Channel | Guild) -> bool:
        guild = place if isinstance(place, Guild) else place.guild
        needs = next((bits for start, bits in _INTENTS.items() if event.startswith(start)), None)
        if not self.serves(guild) or (needs and not self.intents & needs[guild is None]):
            return False
        return isinstance(place, Guild) or place.allows(self.bot, "view_channel")
