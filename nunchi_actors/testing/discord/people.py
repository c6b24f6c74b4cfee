"""The half of the stand-in that a test uses to set the scene and to play the people in it."""

import base64
import secrets
from collections.abc import Mapping
from typing import Any

from .interactions import Interaction, Interactions
from .model import PERMISSIONS, TEXT, THREAD, Bot, Channel, Guild, Message, User
from .world import World


class People:
    """It begins with one `guild`, one `channel` (#general), one `bot` and one `user` (zoe).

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
        """Every user is a member, and so is every bot unless `has_bots` is false."""
        guild = Guild(id or self.world.new_id(), name, has_bots)
        self.world.guilds[guild.id] = guild
        return guild

    def add_channel(
        self, name: str, *, guild: Guild | None = None, type: int = TEXT, id: str | None = None
    ) -> Channel:
        channel = Channel(id or self.world.new_id(), name, type, guild or self.guild)
        self.world.channels[channel.id] = channel
        self.world.dispatch("CHANNEL_CREATE", channel.payload(), channel)
        return channel

    def add_thread(
        self, name: str, on: Channel | Message | None = None, *, archived: bool = False
    ) -> Channel:
        """A thread in a channel, or one that grows from a message and so shares its id."""
        parent = on.channel if isinstance(on, Message) else on or self.channel
        thread_id = on.id if isinstance(on, Message) else self.world.new_id()
        thread = Channel(thread_id, name, THREAD, parent.guild, parent, archived=archived)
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
        """Returns the text that mentions it."""
        role_id = self.world.new_id()
        self.guild.roles[role_id] = name
        role = self.world.guild_payload(self.guild)["roles"][-1]
        created = {"guild_id": self.guild.id, "role": role}
        self.world.dispatch("GUILD_ROLE_CREATE", created, self.guild)
        return f"<@&{role_id}>"

    def direct_channel(self, user: User | None = None, bot: Bot | None = None) -> Channel:
        return self.world.direct_channel(user or self.user, bot or self.bot)

    def deny(
        self, *permissions: str, channel: Channel | None = None, bot: Bot | None = None
    ) -> None:
        """Set what the bot may not do in a channel, such as "send_messages". None lifts it all."""
        channel = channel or self.channel
        channel.denied[(bot or self.bot).id] = sum(PERMISSIONS[name] for name in permissions)
        self.world.dispatch("CHANNEL_UPDATE", channel.payload(), channel.guild or channel)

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
        """Further keywords go into the payload as they are: `embeds`, `sticker_items`, `type`."""
        channel = channel or (reply_to.channel if reply_to else self.channel)
        return self.world.post(
            channel, author or self.user, content, reply_to=reply_to, files=files, fields=fields
        )

    def say_by_webhook(self, name: str, content: str, *, channel: Channel | None = None) -> Message:
        channel = channel or self.channel
        webhook = User(str(int(channel.id) ^ 1 << 21), name, is_bot=True)
        return self.say(content, author=webhook, channel=channel, webhook_id=webhook.id)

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
        """Without `content`, this is Discord's own doing, as when a link gets its preview."""
        self.world.edit(message, content, fields)

    def delete(self, *messages: Message) -> None:
        """Several at once, from one channel, are a moderator's bulk delete."""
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
        """`button` is a label, or the custom id of a button that a stale client still shows."""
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
