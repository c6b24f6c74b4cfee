"""Checks the account and its channels against Discord, for `doctor` and for each new session."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nunchi_actors.ports import Finding
from nunchi_actors.rules.text import visible

from . import paths, permissions, remedies
from .account import Account
from .answers import MISSING_ACCESS, UNKNOWN_CHANNEL
from .directory import CATEGORY, Channel, Directory
from .ids import MALFORMED, actor_id

if TYPE_CHECKING:
    from .client import Client

# An application has each intent under one of two flags: verified, or in under 100 servers.
_INTENT_FLAGS = {remedies.MESSAGE_CONTENT: 0b11 << 18, remedies.SERVER_MEMBERS: 0b11 << 14}


def privileged_intents(*, members: bool) -> list[str]:
    return [remedies.MESSAGE_CONTENT, *([remedies.SERVER_MEMBERS] if members else [])]


async def check_account(account: Account, rooms: Sequence[str], *, members: bool) -> list[Finding]:
    """Uses REST alone, so it starts no session and cannot disturb a running bot."""
    from .client import open_client

    directory = Directory()
    async with open_client(account) as client:
        answer = await client.log_in()
        if answer.status == 401:
            return [remedies.wrong_token(account)]
        try:
            directory.learn_self(answer.body if answer.ok else {})
        except MALFORMED:
            remedy = "check the network" + (" and api_url" if account.api_url else "")
            return [Finding("failed", "Discord", f"cannot log in: {answer.problem}", remedy)]
        who = f"logged in as {visible(directory.self_name)} ({actor_id(directory.self_id)})"
        findings = [Finding("ok", "Discord token", who), await _check_intents(client, members)]
        for channel_id in rooms:
            found = await find_channel(client, directory, channel_id)
            if isinstance(found, Channel):
                await _learn_roles(client, directory, found)
                found = check_channel(directory, found)
            findings.append(found)
    return findings


async def find_channel(client: "Client", directory: Directory, key: str) -> Channel | Finding:
    """The channel, or why not: `failed` only on Discord's own word that it is out of reach."""
    if channel := directory.channels.get(key):
        return channel
    answer = await client.request("GET", paths.CHANNEL, channel_id=key)
    if answer.code == UNKNOWN_CHANNEL:
        return remedies.unknown_channel(key)
    if answer.code == MISSING_ACCESS:
        return remedies.hidden_channel(key, directory.self_id)
    try:
        return directory.learn_channel(answer.body if answer.ok else {})
    except MALFORMED:
        detail = f"channel {key} is unknown so far: {answer.problem}"
        remedy = "check its id, and that the bot has been invited to its server"
        return Finding("warning", f"Discord channel {key}", detail, remedy)


def check_channel(directory: Directory, channel: Channel) -> Finding:
    subject = f"Discord channel {channel.id}"
    if channel.type == CATEGORY:
        return remedies.not_a_room(channel)
    guild = directory.guilds.get(channel.guild_id)
    ruling = directory.channels.get(channel.parent_id) if channel.is_thread else channel
    if guild is None or guild.own_role_ids is None or ruling is None:
        return Finding("ok", subject, f"{channel.label} exists; its permissions could not be read")
    if lacking := permissions.missing(
        guild, ruling, directory.self_id, in_thread=channel.is_thread
    ):
        return remedies.missing_permissions(channel, lacking)
    return Finding("ok", subject, f"the bot can read, post and react in {channel.label}")


async def _check_intents(client: "Client", members: bool) -> Finding:
    needed = privileged_intents(members=members)
    answer = await client.request("GET", paths.APPLICATION)
    try:
        lacking = [name for name in needed if not answer.body["flags"] & _INTENT_FLAGS[name]]
    except MALFORMED:
        remedy = remedies.missing_intents(needed).remedy
        return Finding("warning", "Discord intents", f"not known: {answer.problem}", remedy)
    if lacking:
        return remedies.missing_intents(lacking)
    return Finding("ok", "Discord intents", f"granted: {', '.join(needed)}")


async def _learn_roles(client: "Client", directory: Directory, channel: Channel) -> None:
    """Fetch what the gateway would have said about the channel's server."""
    if channel.is_thread and channel.parent_id:
        await find_channel(client, directory, channel.parent_id)
    if channel.guild_id is None or directory.guilds.get(channel.guild_id):
        return
    guild = await client.request("GET", paths.GUILD, guild_id=channel.guild_id)
    member = await client.request(
        "GET", paths.MEMBER, guild_id=channel.guild_id, user_id=directory.self_id
    )
    try:
        directory.learn_guild({**guild.body, "members": [member.body]})
    except MALFORMED:
        return
