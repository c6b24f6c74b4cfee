"""Whole servers and categories, their roles, and what reaches their rooms after a restart."""

import json
import re
import time

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.operator.client import ask
from nunchi_actors.testing import ScriptedCapability, permit
from nunchi_actors.testing.discord import Fault, Hold, discord_in_thread, open_discord
from nunchi_actors.testing.discord.model import CATEGORY, FORUM, VOICE
from nunchi_actors.transports.discord.checks import check_account
from tests.manual.pages import find
from tests.support.command import Cli
from tests.support.model_server import ModelServer

from .harness import scene_in, seated


def stored(directory):
    return b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())


async def test_channels_that_are_made_moved_and_hidden_follow_by_themselves(tmp_path):
    async with open_discord() as discord:
        public, staff = (discord.add_channel(name, type=CATEGORY) for name in ("public", "staff"))
        options = {"rooms": discord.guild.id, "except_rooms": staff.id}
        async with seated(discord, tmp_path, **options) as scene:
            made = discord.add_channel("help", category=public, topic="Installing")
            secret = discord.add_channel("bans", category=staff)
            sleeping = discord.add_thread("appeals", secret, archived=True)
            for channel in (secret, sleeping):
                discord.say("SECRET", channel=channel)
            discord.set_roles(discord.user, discord.add_role("Maintainer"))
            _, wake = await scene.look(made)
            assert (wake.room.name, wake.room.kind) == ("help", "group")

            thread, scene.script.gate = discord.add_thread("pip", made), trio.Event()
            for count, change in enumerate(
                (
                    lambda: discord.move(made, staff),
                    lambda: discord.deny("view_channel", channel=made),
                ),
                2,
            ):
                discord.move(made, public)
                discord.say("well?", channel=thread)
                await discord.wait_for(lambda count=count: len(scene.script.turns) == count)
                change()
                assert (await scene.outcomes(count))[-1] == "cancelled"
            discord.deny(channel=made)
            discord.move(made, staff)
            discord.say("SECRET", channel=thread)
            scene.script.gate = None
            _, wake = await scene.look(discord.add_thread("quiet", private=True))
            assert wake.room.kind == "unknown"
    assert not [
        word for word in ("SECRET", secret.id, sleeping.id) if word.encode() in stored(tmp_path)
    ]


async def test_the_agent_sees_the_topic_and_roles_as_facts(tmp_path):
    async with scene_in(tmp_path, agent={"manners": nunchi.Manners(settle_seconds=0)}) as scene:
        discord = scene.discord
        discord.channel.topic = "Installing"
        discord.move(discord.channel, None)
        discord.set_roles(discord.user, discord.add_role("Maintainer"))
        await scene.look(discord.add_thread("pip"))
    facts = scene.script.turns[0].facts
    assert facts["room_topic"] == "Installing"
    assert facts["roles"] == {discord.user.actor_id: ["Maintainer"]}


async def test_the_slash_command_in_a_channel_pauses_its_threads(tmp_path):
    async with open_discord() as discord:
        thread, other = discord.add_thread("pip"), discord.add_channel("other")
        async with seated(
            discord, tmp_path, rooms=discord.guild.id, operators=discord.user.id
        ) as scene:
            pause = discord.command("/nunchi pause")
            await discord.wait_for(lambda: pause.answers)
            discord.say(f"{discord.bot.mention} hello?", channel=thread)
            await discord.wait_for(lambda: thread.id.encode() in stored(tmp_path))
            await scene.look(other)
            rooms = scene.runtime.statistics().rooms
            assert {room.room for room in rooms if room.paused} == {thread.id}
    assert [record.room for record in scene.records] == [other.id]


async def test_a_live_mention_waits_for_no_other_rooms_catch_up(tmp_path, caplog):
    async with open_discord() as discord:
        channels = [discord.add_channel(f"c{n}") for n in range(30)]
        async with seated(discord, tmp_path, "here", rooms=discord.guild.id):
            holds = [Hold() for _ in range(7)]
            discord.inject(*(Fault(on="history", hold=hold) for hold in holds))
            discord.end_sessions()
            await discord.wait_for(lambda: all(hold.reached for hold in holds))
            discord.say("hello?", channel=channels[-1])
            await discord.wait_for_posts(1)
            assert "no backfill" not in caplog.text  # So no held read has timed out.
            for hold in holds:
                hold.release()


@pytest.mark.parametrize("case", ["holds", "namesake", "lost", "unsure"])
async def test_a_role_is_taken_from_discord_and_asked_for_again_after_approval(tmp_path, case):
    seats = ScriptedCapability()

    def propose(turn):
        seat = nunchi.Resource(kind="seat", id="4a")
        origin = turn.wake.trigger_event_id
        return nunchi.Propose(
            origin_event_id=origin, capability="seat.book", resource=seat, operation={"seat": "4a"}
        )

    async with open_discord() as discord:
        role, namesake = discord.add_role("Staff"), discord.add_role("Staff")
        discord.set_roles(discord.user, namesake if case == "namesake" else role)
        where = {"platform": "discord", "rooms": [discord.channel.id], "within": True}
        policy = permit(
            tmp_path, seats.capability, needs_approval=True, role=role.strip("<@&>"), **where
        )
        async with seated(
            discord, tmp_path / "state", propose, agent={"authorization": policy}
        ) as scene:
            discord.say("book it", channel=discord.add_thread("trip"))
            assert await scene.outcomes(1) == [
                "denied" if case == "namesake" else "awaiting-approval"
            ]
            if case == "lost":
                discord.set_roles(discord.user)  # Without the members intent, the bot is not told.
            if case == "unsure":
                discord.remove_routes("member")
            for approval in scene.runtime.approvals():
                await scene.runtime.approve(approval.id)
    assert seats.booked == (["4a"] if case == "holds" else [])


@pytest.mark.parametrize("where", ["channel", "archived thread", "direct"])
async def test_a_follow_up_reaches_its_room_after_a_restart(tmp_path, where):
    later = nunchi.Say("later", follow_up=nunchi.FollowUp(after_seconds=3600, note="ask"))
    async with open_discord() as discord:
        rooms = {"channel": discord.channel, "direct": discord.direct_channel()}
        room = rooms.get(where) or discord.add_thread("pip", archived=True)
        options = {"rooms": discord.guild.id, "direct_messages": discord.user.id}
        async with seated(discord, tmp_path, later, **options) as scene:
            discord.say("remind me", channel=room)
            assert await scene.outcomes(1) == ["sent"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("nunchi_actors.runtime.agenda._RECHECK_SECONDS", 0.05)
            patch.setattr("nunchi_actors.runtime.opening.time", TwoHoursOn())
            async with seated(discord, tmp_path, "well?", **options):
                assert [post.channel for post in await discord.wait_for_posts(2)] == [room, room]


class TwoHoursOn:
    def time(self):
        return time.time() + 7200


async def test_a_schedule_reaches_a_thread_that_has_never_spoken(tmp_path, monkeypatch):
    monkeypatch.setattr("nunchi_actors.runtime.agenda._RECHECK_SECONDS", 0.05)
    async with open_discord() as discord:
        thread = discord.add_thread("news", archived=True)
        agent = {"schedule": [nunchi.Schedule(cron="30 * * * *", room=thread.id, note="Sum up.")]}
        async with seated(discord, tmp_path, agent=agent):
            pass
        monkeypatch.setattr("nunchi_actors.runtime.opening.time", TwoHoursOn())
        async with seated(discord, tmp_path, "news", agent=agent):
            assert (await discord.wait_for_posts(1))[0].channel is thread


@pytest.mark.parametrize("where", ["channel", "thread", "direct"])
async def test_a_question_during_a_restart_is_answered_once(tmp_path, where):
    async with open_discord() as discord:
        rooms = {"channel": discord.channel, "direct": discord.direct_channel()}
        room = rooms.get(where) or discord.add_thread("pip")
        options = {"agent": {"answer_missed_seconds": 120}, "direct_messages": discord.user.id}
        async with seated(discord, tmp_path, **options):
            pass
        question = discord.say(f"{discord.bot.mention} are you there?", channel=room)
        discord.say("chatter")
        for expected in ([question.event_id], []):
            async with seated(discord, tmp_path, "yes", **options) as scene:
                await scene.runtime.wait_idle()
            assert [record.trigger_event_id for record in scene.records] == expected
        assert len(discord.posts) == 1


async def test_a_polls_result_is_context(tmp_path):
    async with scene_in(tmp_path) as scene:
        poll = scene.discord.say("", poll={"question": {"text": "Lunch?"}, "answers": []})
        result = scene.discord.end_poll(poll, "Soup", 3, 4)
        events, _ = await scene.look()
    assert events[result.event_id].text == "[poll ended: Lunch? | Soup won, with 3 of 4 votes]"


async def test_doctor_counts_a_servers_channels_and_knows_what_each_kind_needs():
    async with open_discord() as discord:
        forum, voice = discord.add_channel("f", type=FORUM), discord.add_channel("v", type=VOICE)
        discord.deny("send_messages_in_threads", channel=forum)
        discord.deny("connect", channel=voice)
        rooms, excepted = (
            [discord.guild.id, forum.id, voice.id],
            [discord.add_channel("x").id, "404"],
        )
        found = (await check_account(discord.account(), rooms, excepted, members=False))[2:]
    assert [finding.status for finding in found] == ["ok", "failed", "failed", "warning"]
    endings = (": 1", "Send Messages in Threads", "Connect", "so it excepts nothing")
    assert all(map(str.endswith, (finding.detail for finding in found), endings))


def server_agent(discord, model, help_category, dev, staff):
    """The manual's own file, with the stand-in's ids and an attention that always wakes."""
    [example] = find("toml", "The help category")
    ids = {"100": discord.guild, "200": help_category, "300": dev, "400": staff}
    text = re.sub(r'"(\d00)"', lambda found: f'"{ids[found[1]].id}"', example.text)
    text = text.replace("http://127.0.0.1:8080/v1", model.openai_url)
    unhurried = 'attention.kind = "off"\nmanners = false\nlisten = "addressed"'
    return 'state_directory = "state"\n' + text.replace('listen = "addressed"', unhurried)


@pytest.mark.slow
def test_one_short_file_runs_a_server_of_forty_channels(tmp_path):
    def answer(request):
        asked = json.dumps(request.body)
        added = [word for word in ("thorough", "know the code") if word in asked]
        return {"kind": "message", "text": " ".join([request.body["model"], *added])}

    with discord_in_thread() as discord, ModelServer(answer) as model:
        staff, helping = (discord.add_channel(name, type=CATEGORY) for name in ("staff", "help"))
        secret, dev = discord.add_channel("bans", category=staff), discord.channel
        expected = {discord.add_channel(f"c{n}"): "small" for n in range(30)}
        helped = [discord.add_channel(f"h{n}", category=helping) for n in range(8)]
        expected |= dict.fromkeys(helped, "big thorough")
        expected[dev] = "small know the code"
        discord.say("SECRET", channel=secret)
        cli = Cli(tmp_path, **discord.environment())
        cli.configure(server_agent(discord, model, helping, dev, staff))
        findings = " ".join(cli.run("doctor", expect=None).stdout.split())
        assert f"the server Stand-in ({discord.guild.id}): 39" in findings
        assert staff.id in cli.run("probe").stdout
        with cli.start("run") as process:
            process.wait_for_log("connected to Discord")
            expected[discord.add_channel("new", category=helping)] = "big thorough"
            discord.say(f"{discord.bot.mention} SECRET", channel=secret)
            for channel, said in expected.items():  # Only the help channels need no mention.
                discord.say("hi" if "big" in said else f"{discord.bot.mention} hi", channel=channel)
            assert {post.channel: post.content for post in discord.wait_for_posts(40)} == expected
            process.stop()
    assert not [
        word for word in ("SECRET", secret.id) if word.encode() in stored(tmp_path / "state")
    ]


@pytest.mark.slow
def test_a_hundred_reloads_lose_no_message_double_no_post_and_keep_the_session(tmp_path):
    def answer(request):
        return {"kind": "message", "text": re.search(r"version \d+", json.dumps(request.body))[0]}

    with discord_in_thread() as discord, ModelServer(answer) as model:
        staff, helping = (discord.add_channel(name, type=CATEGORY) for name in ("staff", "help"))
        channels = [discord.add_channel(f"h{n}", category=helping) for n in range(100)]
        cli = Cli(tmp_path, **discord.environment())
        text = server_agent(discord, model, helping, discord.channel, staff)
        cli.configure(text.replace("thorough", "version 0"))
        with cli.start("run") as process:
            process.wait_for_log("connected to Discord")
            for number, channel in enumerate(channels, 1):
                discord.say("hi", channel=channel)
                changed = text.replace("thorough", f"version {number}")
                cli.configure(changed.replace('"big"', f'"big-{number}"'))
                assert ask(tmp_path / "state", "reload")["changed"] == ["scout: rooms"]
            discord.wait_for_posts(100)
            process.stop()
        said = {post.channel: int(post.content.split()[1]) for post in discord.posts}
        assert len(discord.posts) == len(said) == 100 and len(discord.gateway.identifies) == 1
        assert all(said[channel] >= number for number, channel in enumerate(channels))
    cli.run("verify")


def test_doctor_warns_of_a_table_for_a_room_that_the_bot_does_not_hear(tmp_path):
    with discord_in_thread() as discord, ModelServer({"kind": "silence"}) as model:
        staff, helping = (discord.add_channel(name, type=CATEGORY) for name in ("staff", "help"))
        secret = discord.add_channel("bans", category=staff)
        cli = Cli(tmp_path, **discord.environment())
        text = server_agent(discord, model, helping, discord.channel, staff)
        cli.configure(f'{text}\n[[agents.rooms]]\nmatch = ["404", "{secret.id}"]\n')
        rows = cli.run("doctor", "--json", expect=None).rows
    assert [(row["subject"], row["detail"]) for row in rows if "matches no" in row["detail"]] == [
        ("agents[0].rooms[2]", f"404, {secret.id} matches no room of the transport")
    ]
