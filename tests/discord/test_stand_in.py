"""An ordinary discord.py bot, with the library's own login, parsers and caches, works on it."""

import io
import json
import subprocess
import sys
import urllib.error
import urllib.request

import discord as library
import pytest
import trio
import trio_asyncio
import yarl

from nunchi_actors.testing.discord import Fault, discord_in_thread, open_discord


async def test_an_ordinary_bot_parses_all_that_it_is_sent(monkeypatch):
    heard = []

    class Ordinary(library.Client):
        def dispatch(self, event, /, *arguments):
            heard.append((event, *arguments))

    def of(event):
        return [arguments for name, *arguments in heard if name == event]

    async with open_discord() as discord, trio_asyncio.open_loop() as loop:
        monkeypatch.setattr(library.http.Route, "BASE", discord.api_url)
        gateway = yarl.URL(discord.gateway_url)
        monkeypatch.setattr(library.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", gateway)
        intents = library.Intents.default() | library.Intents(message_content=True)
        client = Ordinary(intents=intents, guild_ready_timeout=0.05)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(loop.run_aio_coroutine, client.start(discord.bot.token))
            await discord.wait_for(lambda: of("ready"))

            first = discord.say(f"{discord.bot.mention} hi", files={"a.txt": b"abc"})
            discord.say("in a thread", channel=discord.add_thread("topic", first))
            discord.forward(first)
            discord.say_by_webhook("zoe", "hooked")
            discord.say("privately", channel=discord.direct_channel())
            discord.react(first, "👍")
            discord.edit(first, "edited")
            await discord.wait_for(lambda: of("message_edit"))
            said, _starter, threaded, forward, hooked, private = (m for [m] in of("message"))
            assert said.channel.permissions_for(said.guild.me).send_messages
            assert await loop.run_aio_coroutine(said.attachments[0].read()) == b"abc"
            assert threaded.channel.parent == said.channel
            assert forward.message_snapshots[0].content.endswith("hi")
            assert hooked.webhook_id and private.guild is None
            assert of("reaction_add")

            view = library.ui.View()
            view.add_item(library.ui.Button(label="Go", custom_id="go"))
            file = library.File(io.BytesIO(b"\x00\r\n\xff"), "b.bin")
            await loop.run_aio_coroutine(said.reply("@everyone", file=file, view=view))
            [post] = discord.posts
            assert (post.reply_to_id, post.files) == (first.id, {"b.bin": b"\x00\r\n\xff"})
            assert post.pinged == (discord.user.id, "everyone")
            discord.press(post, "Go")
            [[interaction]] = await discord.wait_for(lambda: of("interaction"))
            assert interaction.user.name == "zoe"
            await loop.run_aio_coroutine(client.close())


def post(discord, **body):
    request = urllib.request.Request(
        f"{discord.api_url}/channels/{discord.channel.id}/messages",
        json.dumps(body).encode(),
        {"Authorization": f"Bot {discord.bot.token}", "Content-Type": "application/json"},
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.status


def test_it_enforces_nonces_lengths_and_rate_limits_from_a_thread():
    with discord_in_thread(rate_limit=(6, 600)) as discord:
        assert [post(discord, content="a", nonce="n", enforce_nonce=True) for _ in "12"] == [
            200
        ] * 2
        assert len(discord.posts) == 1
        assert post(discord, content="a", nonce="n") == 200
        assert post(discord, content="a" * 2001) == post(discord, content=" ") == 400
        discord.inject(Fault(502, stored=True))
        assert post(discord, content="b") == 502
        assert post(discord, content="c") == 429
        assert [each.content for each in discord.wait_for_posts(3)] == ["a", "a", "b"]
        with pytest.raises(ValueError, match="no route is named 'posts'"):
            discord.inject(Fault(500, on="posts"))


async def test_the_threaded_one_can_be_driven_from_another_trio_run():
    with discord_in_thread() as discord:
        message = discord.say("hello")
        await trio.to_thread.run_sync(discord.wait_for, lambda: discord.direct_channel())
    assert list(discord.channel.messages.values()) == [message]


def test_importing_it_or_the_transport_loads_no_heavy_library():
    check = (
        "import sys, nunchi_actors.testing.discord, nunchi_actors.transports.discord;"
        "print({'discord', 'trio_asyncio', 'aiohttp'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
