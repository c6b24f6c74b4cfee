"""No attempt starts after a call's deadline, and giving up leaves discord.py able to go on."""

from contextlib import asynccontextmanager

import pytest
import trio

from nunchi_actors.testing.discord import Fault, Hold, open_discord
from nunchi_actors.transports.discord import client as module
from nunchi_actors.transports.discord.api import MESSAGES
from nunchi_actors.transports.discord.client import open_client


@asynccontextmanager
async def poster(**options):
    async def post(content, seconds=60):
        return await client.perform(
            "POST",
            MESSAGES,
            channel_id=discord.channel.id,
            deadline=trio.current_time() + seconds,
            options={"json": {"content": content}},
        )

    async with open_discord(**options) as discord, open_client(discord.account()) as client:
        assert (await client.log_in()).ok
        yield discord, post


def tried(discord):
    return [request.json["content"] for request in discord.requests("post")]


@pytest.mark.parametrize("rate_limit", [None, (50, 1)], ids=["no headers", "headers"])
@pytest.mark.parametrize(
    ("fault", "doubtful"),
    [
        (Fault(429, retry_after=1), False),
        (Fault(429, retry_after=1, is_global=True), False),
        (Fault(502), True),
        (Fault(hold=Hold()), True),
    ],
    ids=["429", "global 429", "502", "no answer"],
)
@pytest.mark.slow
async def test_the_retry_is_vetoed_and_the_next_send_works(fault, doubtful, rate_limit):
    async with poster(rate_limit=rate_limit) as (discord, post):
        discord.inject(fault)
        answer = await post("late", seconds=0.9)
        assert not answer.ok
        assert answer.doubtful is doubtful or answer.status is None
        assert (await post("next")).ok
        await trio.sleep(0.4)
        assert tried(discord) == ["late", "next"]


async def test_a_call_that_spends_its_time_behind_the_rate_limiter_is_never_made():
    async with poster(rate_limit=(1, 1)) as (discord, post):
        assert (await post("first")).ok
        answer = await post("late", seconds=0.01)
        assert (answer.status, answer.doubtful) == (None, False)
        assert (await post("next")).ok
        assert tried(discord) == ["first", "next"]


async def test_a_doubtful_post_is_not_repeated_once_discord_may_have_forgotten_it(monkeypatch):
    monkeypatch.setattr(module, "NONCE_SECONDS", 0.5)  # discord.py retries after one second.
    async with poster() as (discord, post):
        discord.inject(Fault(502, stored=True))
        assert (await post("once")).doubtful
        assert tried(discord) == ["once"]
