"""Edits and deletes that were made while no session was listening."""

from contextlib import asynccontextmanager

import pytest

from nunchi_actors.testing.discord import Fault, open_discord
from nunchi_actors.testing.discord.model import FORUM, TEXT
from tests.discord.harness import scene_in, seated


@asynccontextmanager
async def lost_session(scene):
    discord = scene.discord
    await scene.runtime.wait_idle()
    sessions = len(discord.gateway.identifies)
    discord.end_sessions()
    yield
    await discord.wait_for(lambda: len(discord.gateway.identifies) > sessions)


async def heard(scene, *texts, channel=None):
    messages = [scene.discord.say(text, channel=channel) for text in texts]
    await scene.wake_for(messages[-1])
    return messages


async def texts(scene, channel=None):
    events, _ = await scene.look(channel)
    return [event.text for event in events.values()]


async def test_a_lost_session_recovers_both_in_a_room_and_in_a_threads_copy(tmp_path):
    async with scene_in(tmp_path) as scene:
        discord = scene.discord
        changed, gone, _ = await heard(scene, "before", "gone", "kept")
        threads = [discord.add_thread("topic", root) for root in (gone, changed)]
        for thread in threads:
            await heard(scene, "inside", channel=thread)
        async with lost_session(scene):
            discord.delete(gone)
            discord.edit(changed, "after")
        assert await texts(scene) == ["after", "kept"]
        assert [await texts(scene, each) for each in threads] == [["inside"], ["after", "inside"]]


async def test_a_restart_recovers_edits_as_context_and_deletes(tmp_path):
    async with open_discord() as discord:
        async with seated(discord, tmp_path) as scene:
            changed, gone, _, last = await heard(scene, "before", "gone", "kept", "gone too")
        discord.delete(gone, last)
        discord.edit(changed, f"{discord.bot.mention} after")
        async with seated(discord, tmp_path) as scene:
            assert set(await texts(scene)) == {"@Vigil after", "kept"}
            assert await scene.outcomes(1) == ["silent"] and len(scene.script.turns) == 1


@pytest.mark.parametrize(
    ("change", "first"), [("delete", []), ("edit", ["after"]), ("none", ["before"])]
)
@pytest.mark.parametrize("is_last", [False, True])
async def test_a_revived_thread_checks_the_message_it_grew_from(tmp_path, change, first, is_last):
    async with open_discord() as discord:
        async with seated(discord, tmp_path) as scene:
            root, *_ = await heard(scene, "before", *[] if is_last else ["later"])
            thread = discord.add_thread("topic", root)
            await heard(scene, "inside", channel=thread)
        thread.archived = True  # So the next session is not told of it.
        async with seated(discord, tmp_path) as scene:
            if change == "delete":
                discord.delete(root)
            elif change == "edit":
                discord.edit(root, "after")
            assert await texts(scene, thread) == [*first, "inside"]


@pytest.mark.parametrize("doubt", ["a forum", "refused"])
async def test_a_first_message_that_the_parent_cannot_show_is_kept(tmp_path, doubt):
    async with open_discord() as discord:
        parent = discord.add_channel("help", type=FORUM if doubt == "a forum" else TEXT)
        async with seated(discord, tmp_path, rooms=parent.id) as scene:
            [root] = await heard(scene, "first", channel=discord.add_thread("post", parent))
            if doubt == "a forum":  # A post and its first message share an id.
                thread = root.channel
                discord.dispatch("MESSAGE_CREATE", root.dispatched() | {"id": thread.id}, thread)
            else:
                [root] = await heard(scene, "first", channel=parent)
                thread = discord.add_thread("topic", root)
            await heard(scene, "inside", channel=thread)
        async with seated(discord, tmp_path, rooms=parent.id) as scene:
            if doubt == "refused":
                discord.inject(Fault(on="history"), Fault(403, on="history"))
            events, _ = await scene.look(thread)
    assert f"discord:message:{thread.id}" in events


async def test_an_edit_that_is_also_heard_live_still_wakes_the_agent(tmp_path):
    async with open_discord() as discord:
        thread = discord.add_thread("topic")
        async with seated(discord, tmp_path) as scene:
            [message] = await heard(scene, "anyone?", channel=thread)
        async with seated(discord, tmp_path, "here"):
            discord.edit(message, f"{discord.bot.mention}?")
            await discord.wait_for_posts(1)


@pytest.mark.parametrize("doubt", ["too old", "no permission", "refused"])
async def test_a_message_that_the_history_cannot_show_is_not_taken_for_deleted(tmp_path, doubt):
    async with scene_in(tmp_path, backfill_messages=2) as scene:
        discord = scene.discord
        await heard(scene, "kept")
        async with lost_session(scene):
            if doubt == "too old":
                discord.say("one"), discord.say("two")
            elif doubt == "no permission":
                discord.deny("read_message_history")
            else:
                discord.inject(Fault(403, on="history"))
        assert "kept" in await texts(scene)
