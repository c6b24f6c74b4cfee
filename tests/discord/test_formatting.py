"""What the agent writes is fitted to Discord, and what Discord stores is acknowledged."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nunchi_actors as nunchi
from nunchi_actors.testing.discord import Fault, open_discord
from nunchi_actors.transports.common.splitting import contents
from nunchi_actors.transports.discord import Seat
from nunchi_actors.transports.discord.formatting import fit
from nunchi_actors.transports.discord.settings import DiscordSettings
from tests.discord.harness import scene_in, seated

PEOPLE = {"zoe": "1", "zoe lee": "2", "sam": None, "everyone": "3", "민수": "4"}
EMOJIS = {"party": "<a:party:9>"}
TABLE = "| Name | Qty |\n|:--|--:|\n| **눈치** | 1 |\n| a \\| b | 22 | extra |"


def fitted(text):
    return fit(text, PEOPLE, EMOJIS)


@pytest.mark.parametrize(
    ("written", "posted"),
    [
        ("@Zoe, and @zoe lee's (@zoe).", "<@1>, and <@2>'s (<@1>)."),
        ("@민수님 안녕", "<@4>님 안녕"),
        ("ok :thumbsup::party: :+1:", "ok 👍<a:party:9> 👍"),
        ("#### Small\n## Big", "### Small\n## Big"),
        (
            f"So:\n{TABLE}\nDone.",
            "So:\n```\nName   Qty\n-----  ---  -----\n눈치   1\na | b  22   extra\n```\nDone.",
        ),
        ("a | b\n-|-\n@zoe | [x](https://x.org)", "**a · b**\n- <@1> · [x](https://x.org)"),
    ],
)
def test_what_discord_would_show_raw_is_rewritten(written, posted):
    assert fitted(written) == posted


@pytest.mark.parametrize(
    "text",
    [
        "@sam @nobody @everyone @zoey @zoe.b @zoeé me@zoe \\@zoe https://x.org/@zoe",
        "`@zoe :tada:` and ``a ` @zoe``",
        f"```\n@zoe :tada:\n#### x\n{TABLE}\n```",
        "at 10:100:5, std::link::x, :no_such_name: <:tada:5>",
        "a | b\n---\n||spoiler||",
    ],
)
def test_code_and_whatever_is_unclear_are_left_alone(text):
    assert fitted(text) == text


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"|||\n\n `*\\", "\n|-|-|\n", "```", "x" * 40, "w"])).map("".join))
def test_no_word_is_lost_and_no_code_block_is_left_open(text):
    assert re.findall("[xw]", fitted(text)) == re.findall("[xw]", text)
    assert fitted(text).count("```") % 2 == text.count("```") % 2


@pytest.mark.parametrize("head", ["x" * 20_000 + "|b", "a|" * 10_000])
def test_one_huge_row_does_not_pad_all_the_others(head):
    text = f"{head}\n-|-\n" + "a|b\n" * 10_000
    assert len(fitted(text)) < 3 * len(text)


def test_a_cut_never_falls_inside_a_mention():
    posts = contents("字" * 1990 + "<@123456789012345678>" + "字" * 50, 2000)
    assert posts[1].startswith("<@123456789012345678>")


@pytest.mark.parametrize("pings", [["users"], []])
async def test_a_name_pings_only_its_one_owner_in_this_room(tmp_path, pings):
    async with open_discord() as discord:
        ada = discord.add_user("Ada L")
        discord.say("from before the start", author=ada)
        discord.say("hi", author=discord.add_user("sam"))
        discord.say("hi", author=discord.add_user("Sam"))
        discord.say("hi", author=discord.add_user("eve"), channel=discord.add_channel("other"))
        discord.say_by_webhook("bridged", "hi")
        async with seated(discord, tmp_path, "@zoe @ada l @sam @eve @bridged", pings=pings):
            discord.say("well?")
            [post] = await discord.wait_for_posts(1)
    assert post.pinged == ((discord.user.id, ada.id) if pings else ())
    assert post.content.endswith("@sam @eve @bridged")


@pytest.mark.parametrize("name", [":thumbsup:", "+1", ":THUMBS_UP:", ":old:", "new"])
async def test_a_reaction_may_be_given_by_name(tmp_path, name):
    def react(turn):
        return nunchi.React(target_event_id=turn.wake.trigger_event_id, reaction=name)

    async with open_discord() as discord:
        custom = {":old:": discord.add_emoji("old")}
        async with seated(discord, tmp_path, react) as scene:
            custom["new"] = discord.add_emoji("new")
            target = discord.say("well?")
            assert await scene.outcomes(1) == ["sent"]
    assert target.reactions == {(discord.bot.id, custom.get(name, "👍").strip("<:>"))}


async def test_a_post_that_discord_rewrites_is_sent_whole_and_remembered_as_stored(tmp_path):
    async with scene_in(tmp_path, f"<:gone:123>\u202e {'a' * 1500}\n\n{'b' * 1500}") as scene:
        scene.discord.say("well?")
        assert await scene.outcomes(1) == ["sent"]
        events, _ = await scene.look()
    stored = [f":gone: {'a' * 1500}", "b" * 1500]
    assert [post.content for post in scene.discord.posts] == stored
    assert [events[post.event_id].text for post in scene.discord.posts] == stored


@pytest.mark.parametrize(("options", "posts"), [({}, 1), ({"max_parts": 30}, 30)])
async def test_past_the_cap_a_text_goes_whole_as_a_file(tmp_path, options, posts):
    text = "\n\n".join(f"{number} é {'word ' * 390}." for number in range(30))
    async with scene_in(tmp_path, text, **options) as scene:
        scene.discord.inject(Fault(502, stored=True))
        scene.discord.say("well?")
        assert await scene.outcomes(1) == ["sent"]
    first = scene.discord.posts[0]
    assert len(scene.discord.posts) == posts and first.content.startswith("0 é word")
    assert first.files == ({"message.txt": text.encode()} if posts == 1 else {})
    assert ("message.txt" in first.content) == ("max_parts" in scene.records[0].detail)
    assert ("message.txt" in first.content) == (posts == 1)


async def test_a_file_that_may_not_be_attached_fails_with_the_remedy(tmp_path):
    async with scene_in(tmp_path, "word " * 500, max_parts=1) as scene:
        scene.discord.deny("attach_files")
        scene.discord.say("well?")
        assert await scene.outcomes(1) == ["failed"]
    assert "Attach Files" in scene.records[0].detail and "max_parts" in scene.records[0].detail
    assert scene.discord.posts == []


def test_the_cap_is_checked_and_reaches_the_seat():
    assert DiscordSettings(rooms="1", max_parts=9).seat(None).max_parts == 9
    with pytest.raises(ValueError, match="max_parts"):
        Seat(None, "1", max_parts=0)


async def test_a_locked_thread_is_not_blamed_on_permissions(tmp_path):
    async with scene_in(tmp_path, "hello") as scene:
        thread = scene.discord.add_thread("closed")
        thread.locked = True
        scene.discord.say("well?", channel=thread)
        assert await scene.outcomes(1) == ["failed"]
    assert scene.records[0].detail == "Discord answered 403 (Thread is locked)"
