"""A room that waits for Discord keeps its own order, and holds up no other room."""

import pytest
import trio

from nunchi_actors.testing.discord import Fault, Hold, open_discord
from nunchi_actors.transports.common.inbox import OVERFLOWED, Inbox
from nunchi_actors.transports.discord import client
from tests.discord.harness import scene_in, seated


@pytest.fixture(autouse=True)
def endless_look_ups(monkeypatch):
    monkeypatch.setattr(client, "LOOKUP_SECONDS", 3600)


async def stalled_thread(discord, on="history", thread=None):
    thread, hold = thread or discord.add_thread("slow"), Hold()
    discord.inject(Fault(on=on, hold=hold))
    discord.say("first", channel=thread)
    await discord.wait_for(lambda: hold.reached)
    return thread, hold


@pytest.mark.parametrize("on", ["channel", "history"])
async def test_another_room_is_answered_meanwhile(tmp_path, on):
    async with open_discord() as discord:
        unknown = discord.add_thread("slow", archived=True)
        async with seated(discord, tmp_path, "meanwhile") as scene:
            thread, hold = await stalled_thread(discord, on, unknown)
            discord.edit(discord.say("2nd", channel=thread), "second")
            discord.delete(discord.say("withdrawn", channel=thread))
            discord.say("hello")
            [post] = await discord.wait_for_posts(1)
            assert post.channel is discord.channel and len(scene.script.turns) == 1
            hold.release()
            events, _ = await scene.look(thread)
    assert [event.text for event in events.values()] == ["first", "second"]


async def test_its_overflow_costs_no_other_room_an_event(tmp_path):
    async with scene_in(tmp_path, transport={"buffer_events": 5}) as scene:
        thread, hold = await stalled_thread(scene.discord)
        for number in range(20):
            scene.discord.say(str(number), channel=thread)
        _, wake = await scene.look()
        hold.release()
    assert not wake.coverage.has_gaps


@pytest.mark.parametrize("change", ["edit", "delete"])
async def test_a_change_to_its_first_message_waits_for_the_copy(tmp_path, change):
    async with scene_in(tmp_path) as scene:
        discord, hold = scene.discord, Hold()
        await scene.wake_for(root := discord.say("the secret"))
        discord.inject(Fault(on="history", hold=hold))
        thread = discord.add_thread("topic", root)
        await discord.wait_for(lambda: hold.reached)
        discord.edit(root, "redacted") if change == "edit" else discord.delete(root)
        await scene.look()
        hold.release()
        events, _ = await scene.look(thread)
    assert [event.text for event in events.values()] == ["redacted"] * (change == "edit")


async def test_a_stop_everywhere_spares_what_is_said_after_it(tmp_path):
    async with open_discord() as discord:
        discord.interactions.patience_seconds = 60
        async with seated(discord, tmp_path, "after", "never", operators=discord.user.id) as scene:
            scene.script.gate = trio.Event()
            _, hold = await stalled_thread(discord)
            stop = discord.command("/nunchi stop", everywhere=True)
            await discord.wait_for(lambda: stop.callback_type)
            discord.say("a new question")
            await discord.wait_for(lambda: scene.script.turns)
            hold.release()
            await discord.wait_for(lambda: stop.answers)
            scene.script.gate.set()
            await scene.runtime.wait_idle()
        assert [post.content for post in discord.posts] == ["after"]


async def test_only_a_new_session_waits_for_every_line_and_holds_them_all_up(autojump_clock):
    inbox, handled = Inbox(10), []

    async def take(*entry):
        await trio.sleep(entry[-1]["seconds"])
        handled.append((entry[-2], trio.current_time()))

    inbox.put("slow", "a", {"seconds": 5})
    inbox.put("slow", "b", {"seconds": 1})
    inbox.announce("RESUMED", {"seconds": 0})
    inbox.put("quick", "c", {"seconds": 1})
    inbox.announce("READY", {"seconds": 2}, begins_session=True)
    inbox.put("quick", "d", {"seconds": 0})
    with trio.move_on_after(60):
        await inbox.serve(take, take)
    assert handled == [("RESUMED", 0), ("c", 1), ("a", 5), ("b", 6), ("READY", 8), ("d", 8)]
    assert inbox.busy_room_ids == []


async def test_many_channels_together_are_bounded_and_each_loss_is_noted(autojump_clock):
    inbox, handled = Inbox(3), []

    async def take(channel_id, event, data):
        handled.append((channel_id, event))

    for channel_id in "abc":
        for _ in range(5):
            inbox.put(channel_id, "event", {})
    with trio.move_on_after(1):
        await inbox.serve(None, take)
    assert [event for _, event in handled].count("event") <= 6
    assert sorted(key for key, event in handled if event == OVERFLOWED) == list("abc")
