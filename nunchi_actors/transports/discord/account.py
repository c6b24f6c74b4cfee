"""A bot account, and the seats that agents take through it."""

import re
from urllib.parse import urlsplit

from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.ports import Agent
from nunchi_actors.ports.validators import at_least

from .validators import (
    are_pings,
    as_ids,
    as_words,
    check_shard,
    ids_of,
    is_api_url,
    is_backfill,
    is_gateway_url,
)

MEDIA_HOSTS = frozenset({"https://cdn.discordapp.com", "https://media.discordapp.net"})


def _bare_token(token: str) -> str:
    token = token.strip().removeprefix("Bot ").strip()
    if not re.fullmatch("[!-~]+", token):
        raise ValueError("the Discord token is empty, or has a space or a stray character in it")
    return token


@frozen
class Account:
    """One connection's worth of settings. Without URLs, it talks to Discord itself."""

    token: str = field(repr=False, converter=_bare_token)
    api_url: str | None = field(default=None, kw_only=True, validator=is_api_url)
    gateway_url: str | None = field(default=None, kw_only=True, validator=is_gateway_url)
    shard_id: int | None = field(default=None, kw_only=True, validator=optional(at_least(0)))
    shard_count: int | None = field(default=None, kw_only=True, validator=optional(at_least(1)))
    token_env: str | None = field(default=None, kw_only=True)  # Only to name it in messages.

    def __attrs_post_init__(self) -> None:
        check_shard(self.shard_id, self.shard_count)

    @property
    def media_hosts(self) -> frozenset[str]:
        if self.api_url is None:
            return MEDIA_HOSTS
        api = urlsplit(self.api_url)
        return MEDIA_HOSTS | {f"{api.scheme}://{api.netloc}"}

    def serves(self, guild_id: str | None) -> bool:
        """Whether Discord sends this shard a server's events, or with None, direct messages."""
        if self.shard_count is None:
            return True
        return (int(guild_id or 0) >> 22) % self.shard_count == self.shard_id


@frozen
class Seat:
    """Where one agent sits: channels with their threads, and direct messages with some people."""

    agent: Agent
    rooms: tuple[str, ...] = field(default=(), converter=as_ids, validator=ids_of("channel"))
    direct_messages: tuple[str, ...] = field(
        default=(), kw_only=True, converter=as_ids, validator=ids_of("user")
    )
    operators: tuple[str, ...] = field(  # Who may stop and pause it, with `/nunchi`.
        default=(), kw_only=True, converter=as_ids, validator=ids_of("user")
    )
    typing: bool = field(default=False, kw_only=True)
    members: bool = field(default=False, kw_only=True)  # Needs the Server Members intent.
    pings: tuple[str, ...] = field(
        default=(), kw_only=True, converter=as_words, validator=are_pings
    )
    backfill_messages: int = field(default=50, kw_only=True, validator=is_backfill)
