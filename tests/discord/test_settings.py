"""The configuration table, the checks behind `doctor`, and the invite link."""

from urllib.parse import parse_qs, urlsplit

import pytest

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import Setup
from nunchi_actors.testing.discord import open_discord
from nunchi_actors.testing.discord.model import CATEGORY, PERMISSIONS
from nunchi_actors.transports.discord import application_id_of, invite_url
from nunchi_actors.transports.discord import permissions as p
from nunchi_actors.transports.discord.directory import Channel, Guild, Overwrite, Role
from nunchi_actors.transports.discord.settings import DiscordSettings


def setup(tmp_path, environ):
    return Setup(state_directory=tmp_path, base_directory=tmp_path, environ=environ)


def test_an_id_may_be_pasted_in_any_of_its_forms():
    forms = [12, " 12", "<#12>", "discord:channel:12", "https://discord.com/channels/9/12"]
    assert DiscordSettings(rooms=forms).rooms == DiscordSettings(rooms="12").rooms == ("12",)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rooms": []}, "rooms must list"),
        ({"rooms": ["#general"]}, "Developer Mode"),
        ({"direct_messages": ["zoe"]}, "user ids, not 'zoe'"),
        ({"shard_id": 0}, "set both or neither"),
        ({"shard_id": 2, "shard_count": 2}, "below shard_count"),
        ({"api_url": "localhost:80"}, "starts with https://"),
        ({"gateway_url": "http://localhost"}, "starts with wss://"),
        ({"pings": ["everyone"]}, "'reply', 'users'"),
        ({"backfill_messages": 101}, "0 to 100"),
    ],
)
def test_a_mistake_names_its_fix(keys, message):
    with pytest.raises(ValueError, match=message):
        DiscordSettings(**{"rooms": ["1"], **keys})


@pytest.mark.parametrize("url", ["http://me:s3cret@127.0.0.1:1", "htp://me:s3cret@127.0.0.1:1"])
def test_a_password_in_the_api_url_is_refused_and_not_shown(url):
    with pytest.raises(ValueError, match="user name or password") as raised:
        DiscordSettings(rooms=["1"], api_url=url)
    assert "s3cret" not in str(raised.value)


def test_the_file_outranks_the_environment_and_no_error_shows_the_token(tmp_path):
    environ = {
        "NUNCHI_DISCORD_TOKEN": "Bot s3cret\n",
        "NUNCHI_DISCORD_API_URL": "http://127.0.0.1:1/env",
        "NUNCHI_DISCORD_GATEWAY_URL": "ws://127.0.0.1:2",
    }
    settings = DiscordSettings(rooms=["1"], api_url="http://127.0.0.1:1/file")
    account = settings.account(setup(tmp_path, environ))
    assert (account.api_url, account.gateway_url) == (settings.api_url, "ws://127.0.0.1:2")
    assert account.token == "s3cret" and "s3cret" not in repr(account)
    for name in ("NUNCHI_DISCORD_TOKEN", "NUNCHI_DISCORD_GATEWAY_URL"):
        with pytest.raises(ConfigError, match=name) as raised:
            settings.account(setup(tmp_path, environ | {name: "two\nlines"}))
        assert name != "NUNCHI_DISCORD_TOKEN" or "lines" not in str(raised.value)


async def test_each_check_names_its_own_remedy_and_starts_no_session(tmp_path):
    async with open_discord() as discord:

        async def check(rooms, environ=None, **keys):
            settings = DiscordSettings(rooms=rooms, **keys)
            environ = discord.environment() | (environ or {})
            findings = await settings.check(setup(tmp_path, environ), "vigil")
            return [(f.status, f"{f.detail}; {f.remedy}") for f in findings if f.status != "ok"]

        general, thread = discord.channel.id, discord.add_thread("topic").id
        hidden, muted, partly = (discord.add_channel(name) for name in "abc")
        discord.deny("view_channel", channel=hidden)
        discord.deny("send_messages", channel=muted)
        discord.deny("add_reactions", "read_message_history", channel=partly)
        assert await check([general, thread]) == []
        expected = [
            (await check([general], {"NUNCHI_DISCORD_TOKEN": ""}), "failed", "is not set"),
            (await check([general], {"NUNCHI_DISCORD_TOKEN": "wrong"}), "failed", "Reset Token"),
            (await check([general], api_url=discord.api_url + "/x"), "failed", "api_url"),
            (await check([general], members=True), "failed", "turn on Server Members Intent"),
            (await check(["404"]), "failed", "Copy Channel ID"),
            (
                await check([discord.add_channel("d", type=CATEGORY).id]),
                "warning",
                "the category d",
            ),
            (await check([hidden.id]), "failed", invite_url(discord.bot.id)),
            (await check([muted.id]), "failed", "permission: Send Messages;"),
            (await check([partly.id]), "warning", "Read Message History, Add Reactions"),
        ]
        discord.bot.message_content_intent = False
        expected.append((await check([general]), "failed", "turn on Message Content Intent"))
        for [(found_status, text)], status, words in expected:
            assert found_status == status and words in text
        assert discord.gateway.attempts == 0


@pytest.mark.parametrize(
    ("role_bits", "overwrites", "can_send"),
    [
        (0, [], False),
        (p.SEND_MESSAGES, [], True),
        (p.SEND_MESSAGES, [("guild", 0, 1)], False),
        (p.ADMINISTRATOR, [("bot", 0, 1)], True),
        (0, [("a", 1, 0), ("b", 0, 1), ("guild", 0, 1)], True),
        (0, [("bot", 0, 1), ("a", 1, 0)], False),
        (0, [("not ours", 1, 0)], False),
    ],
)
def test_overwrites_apply_in_discords_order(role_bits, overwrites, can_send):
    guild = Guild("guild", roles={"a": Role("a", role_bits, None)}, own_role_ids=frozenset("ab"))
    layers = [Overwrite(who, y * p.SEND_MESSAGES, n * p.SEND_MESSAGES) for who, y, n in overwrites]
    lacking = p.missing(guild, Channel("1", overwrites=tuple(layers)), "bot", in_thread=False)
    assert ("Send Messages" not in lacking) is can_send


async def test_the_invite_link_comes_from_the_token_and_asks_for_what_is_needed():
    async with open_discord() as discord:
        query = parse_qs(urlsplit(invite_url(application_id_of(discord.bot.token))).query)
    assert query["client_id"] == [discord.bot.id]
    optional = PERMISSIONS["attach_files"] + PERMISSIONS["connect"]
    assert query["permissions"] == [str(sum(PERMISSIONS.values()) - optional)]
    assert application_id_of("not a token") is None
