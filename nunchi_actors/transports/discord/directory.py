"""What is known of one account: its servers, channels, roles and connection."""

from typing import TYPE_CHECKING

import trio
from attrs import define, field, frozen

from nunchi_actors.rules.text import visible
from nunchi_actors.transports.common.connection import ConnectionState
from nunchi_actors.transports.common.inbox import Inbox
from nunchi_actors.transports.common.recent import Recent, Toggles
from nunchi_actors.transports.common.sending import Backlog

from .account import Account
from .api import Payload, snowflake

if TYPE_CHECKING:
    from .client import Client

DIRECT = 1
CATEGORY = 4
_THREADS = (10, 11, 12)
_FORUMS = (15, 16)

PARALLEL_LOOK_UPS = 8


@frozen
class Overwrite:
    """The permissions that a channel grants and denies to one role or member."""

    id: str
    allow: int
    deny: int


@frozen
class Channel:
    """A channel, thread, category or direct conversation."""

    id: str
    type: int = 0
    name: str | None = None
    guild_id: str | None = None
    parent_id: str | None = None
    overwrites: tuple[Overwrite, ...] = ()

    @property
    def is_thread(self) -> bool:
        return self.type in _THREADS

    @property
    def is_forum(self) -> bool:
        return self.type in _FORUMS

    @property
    def label(self) -> str:
        return f"#{visible(self.name)} ({self.id})" if self.name else f"channel {self.id}"


@frozen
class Role:
    """A role in a server."""

    name: str
    permissions: int
    bot_id: str | None  # Set on the role that Discord manages for a bot.


@define
class Guild:
    """A server, with its roles and those that the bot holds."""

    id: str
    owner_id: str | None = None
    roles: dict[str, Role] = field(factory=dict)
    own_role_ids: frozenset[str] | None = None

    def learn_role(self, role: Payload) -> None:
        bot_id = _optional_id((role.get("tags") or {}).get("bot_id"))
        self.roles[snowflake(role["id"])] = Role(
            str(role.get("name", "role")), int(role.get("permissions") or 0), bot_id
        )


class Directory:
    """Remembers what Discord has said about the bot, its servers and their channels."""

    def __init__(self) -> None:
        self.self_id = ""
        self.self_name = ""
        self.channels: Recent[Channel] = Recent(100_000)
        self.guilds: Recent[Guild] = Recent(2_500)  # The most that Discord gives one shard.

    def learn(self, event: str, data: Payload) -> None:
        """Take note of a gateway event. Raises one of `MALFORMED`."""
        match event:
            case "READY":
                self.learn_self(data["user"])
                for guild in data.get("guilds") or ():
                    self.learn_guild(guild)
            case "GUILD_CREATE" | "GUILD_UPDATE":
                self.learn_guild(data)
            case "CHANNEL_CREATE" | "CHANNEL_UPDATE" | "THREAD_CREATE" | "THREAD_UPDATE":
                self.learn_channel(data)
            case "THREAD_LIST_SYNC":
                for thread in data["threads"]:
                    self.learn_channel(thread, data["guild_id"])
            case "GUILD_ROLE_CREATE" | "GUILD_ROLE_UPDATE":
                self.guild(data["guild_id"]).learn_role(data["role"])
            case "GUILD_ROLE_DELETE":
                self.guild(data["guild_id"]).roles.pop(str(data["role_id"]), None)
            case "GUILD_MEMBER_UPDATE":
                self.learn_member(data["guild_id"], data)

    def learn_self(self, user: Payload) -> None:
        self.self_id = snowflake(user["id"])
        self.self_name = str(user.get("username") or self.self_id)

    def learn_guild(self, data: Payload) -> None:
        guild = self.guild(data["id"])
        guild.owner_id = _optional_id(data.get("owner_id"))
        for role in data.get("roles") or ():
            guild.learn_role(role)
        for channel in (*(data.get("channels") or ()), *(data.get("threads") or ())):
            self.learn_channel(channel, guild.id)
        for member in data.get("members") or ():
            self.learn_member(guild.id, member)

    def learn_member(self, guild_id: str, member: Payload) -> None:
        if str(member["user"]["id"]) == self.self_id:
            self.guild(guild_id).own_role_ids = frozenset(map(str, member.get("roles") or ()))

    def learn_channel(self, data: Payload, guild_id: str | None = None) -> Channel:
        channel = Channel(
            id=snowflake(data["id"]),
            type=int(data.get("type") or 0),
            name=str(data["name"]) if data.get("name") else None,
            guild_id=_optional_id(data.get("guild_id") or guild_id),
            parent_id=_optional_id(data.get("parent_id")),
            overwrites=tuple(
                Overwrite(snowflake(each["id"]), int(each["allow"]), int(each["deny"]))
                for each in data.get("permission_overwrites") or ()
            ),
        )
        self.channels.put(channel.id, channel)
        return channel

    def thread_from(self, channel_id: str, message: object) -> Channel | None:
        """Return the thread that grew from a message. It has that id, and a copy of it."""
        thread = self.channels.get(str(message))
        return thread if thread and thread.parent_id == channel_id else None

    def guild(self, guild_id: object) -> Guild:
        key = snowflake(guild_id)
        if (guild := self.guilds.get(key)) is None:
            self.guilds.put(key, guild := Guild(key))
        return guild


def _optional_id(value: object) -> str | None:
    return None if value is None else snowflake(value)


class Link(ConnectionState):
    """Holds the state of one account, which outlives each connection and each crash."""

    def __init__(self, account: Account) -> None:
        super().__init__()
        self.account = account
        self.directory = Directory()
        self.toggles = Toggles()
        self.client: Client | None = None
        self.inbox: Inbox | None = None
        # For what a room waits for. A flood of new threads must not become one of requests.
        self.look_ups = trio.CapacityLimiter(PARALLEL_LOOK_UPS)
        self.backlog = Backlog()
