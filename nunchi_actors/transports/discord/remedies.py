"""Each mistake that only the operator can put right, with what to do about it."""

from collections.abc import Sequence

from nunchi_actors.ports import Finding

from .account import Account
from .directory import Channel
from .permissions import NEEDED, invite_url

PORTAL = "the Developer Portal (https://discord.com/developers/applications)"
MESSAGE_CONTENT = "Message Content Intent"
SERVER_MEMBERS = "Server Members Intent"
_ESSENTIAL = {"View Channel", "Send Messages"}


def sentence(finding: Finding) -> str:
    return f"{finding.detail}; {finding.remedy}" if finding.remedy else finding.detail


def wrong_token(account: Account) -> Finding:
    where = f" in {account.token_env}" if account.token_env else ""
    return Finding(
        "failed",
        "Discord token",
        f"Discord rejected the bot token{where}",
        f"in {PORTAL}, open Bot, choose Reset Token, and use the new one",
    )


def missing_intents(names: Sequence[str]) -> Finding:
    return Finding(
        "failed",
        "Discord intents",
        "the bot has not been granted a privileged intent that it needs",
        f"in {PORTAL}, open Bot and turn on {' and '.join(names)}",
    )


def unknown_channel(channel_id: str) -> Finding:
    return Finding(
        "failed",
        f"Discord channel {channel_id}",
        f"unknown channel: Discord has none with the id {channel_id}",
        "turn on Developer Mode, right-click the channel and choose Copy Channel ID"
        " (a server's id will not do)",
    )


def hidden_channel(channel_id: str, application_id: str) -> Finding:
    return Finding(
        "failed",
        f"Discord channel {channel_id}",
        f"the bot has no access to channel {channel_id}",
        f"invite it to that server with {invite_url(application_id)} and,"
        " if the channel is private, give it the View Channel permission there",
    )


def lost_channel(channel: Channel) -> Finding:
    return Finding(
        "failed",
        f"Discord channel {channel.id}",
        f"{channel.label} is gone: it was deleted, or the bot was removed from its server",
        "invite the bot again, or take the channel out of rooms",
    )


def not_a_room(channel: Channel) -> Finding:
    return Finding(
        "failed",
        f"Discord channel {channel.id}",
        f"{channel.label} is a category, which holds no messages",
        "list the channels inside it instead",
    )


def missing_permissions(channel: Channel, names: Sequence[str]) -> Finding:
    return Finding(
        "failed" if _ESSENTIAL.intersection(names) else "warning",
        f"Discord permissions in {channel.id}",
        f"in {channel.label} the bot lacks a permission: {', '.join(names)}",
        "grant it to the bot's role under Edit Channel, Permissions",
    )


def refused_post(channel: Channel) -> str:
    if channel.guild_id is None and channel.type:
        return "the person must share a server with the bot and accept its direct messages"
    needed = ", ".join(NEEDED)
    return f"under Edit Channel, Permissions of {channel.label}, give the bot's role {needed}"


def wrong_account(agent_id: str, pinned: str, actual: str) -> str:
    return (
        f"agent {agent_id} is pinned to {pinned}, but this Discord token belongs to {actual};"
        " use that agent's own token, or correct actor_id in its profile"
    )


def fatal_close(code: int | None, account: Account, intents: Sequence[str]) -> str | None:
    """Why the gateway closed, if connecting again could only end the same way."""
    return {
        4004: sentence(wrong_token(account)),
        4010: "Discord rejected the shard; check shard_id and shard_count",
        4011: "the bot is in too many servers for one connection; set shard_id and shard_count",
        4012: "Discord no longer serves this version of its gateway; upgrade nunchi-trio",
        4013: "Discord does not know the intents that were asked for; upgrade nunchi-trio",
        4014: sentence(missing_intents(intents)),
    }.get(code or 0)
