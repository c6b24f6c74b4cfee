"""What the bot must be allowed to do, whether it is, and the link that asks for it."""

import base64
from collections.abc import Iterable

from .api import snowflake
from .directory import Channel, Guild

ADMINISTRATOR = 1 << 3
VIEW_CHANNEL = 1 << 10
SEND_MESSAGES = 1 << 11
CONNECT = 1 << 20  # Without it, the text of a voice channel cannot be read.
SEND_IN_THREADS = 1 << 38
NEEDED = {
    "View Channel": VIEW_CHANNEL,
    "Send Messages": SEND_MESSAGES,
    "Send Messages in Threads": SEND_IN_THREADS,
    "Read Message History": 1 << 16,
    "Add Reactions": 1 << 6,
}


def invite_url(application_id: str | int) -> str:
    """The link that adds the bot to a server, with the permissions that it needs and no others."""
    return (
        f"https://discord.com/oauth2/authorize?client_id={snowflake(application_id)}"
        f"&scope=bot+applications.commands&permissions={sum(NEEDED.values())}"
    )


def application_id_of(token: str) -> str | None:
    """The id that a bot token starts with, which is public; None if it has another form."""
    head = token.strip().removeprefix("Bot ").partition(".")[0]
    try:
        return snowflake(base64.urlsafe_b64decode(head + "==").decode())
    except ValueError:
        return None


def missing(guild: Guild, channel: Channel, user_id: str, *, in_thread: bool) -> list[str]:
    """Names of the needed permissions that the bot lacks. For a thread, `channel` is its parent.

    Empty if the bot's roles are not known.
    """
    if guild.own_role_ids is None or guild.owner_id == user_id:
        return []
    granted = _union(
        guild.roles[role].permissions
        for role in (guild.id, *guild.own_role_ids)
        if role in guild.roles
    )
    if granted & ADMINISTRATOR:
        return []
    # Overwrites apply in three layers: everyone, all of the member's roles at once, the member.
    for layer in ({guild.id}, guild.own_role_ids, {user_id}):
        overwrites = [overwrite for overwrite in channel.overwrites if overwrite.id in layer]
        granted &= ~_union(overwrite.deny for overwrite in overwrites)
        granted |= _union(overwrite.allow for overwrite in overwrites)
    if in_thread or channel.is_forum:
        granted |= SEND_MESSAGES
    needed = NEEDED | ({"Connect": CONNECT} if channel.is_voice else {})
    if channel.is_voice:  # It has no threads.
        granted |= SEND_IN_THREADS
    return [name for name, bit in needed.items() if not granted & bit]


def _union(masks: Iterable[int]) -> int:
    bits = 0
    for mask in masks:
        bits |= mask
    return bits
