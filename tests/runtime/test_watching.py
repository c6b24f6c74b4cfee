"""Attention alone."""

import pytest
import trio

import nunchi_actors as nunchi
from tests.support.rooms import stages


def message(id, text="hi"):
    return nunchi.Message(id=id, author_id="zoe", text=text)


async def judge(request):
    if request.events[-1].text == "noise":
        return nunchi.Judgment(disposition="SUPPRESS", confidence=0.9)
    return nunchi.Judgment(disposition="SUPPRESS", confidence=0.52)


async def test_wakes_are_routed_coalesced_and_receipted(autojump_clock, tmp_path):
    async with nunchi.open_attention(tmp_path, id="bot", attention=judge) as watcher:
        await watcher.observe(message("m0", "noise"), room="ops")
        await trio.sleep(5)
        await watcher.observe(message("m1"), room="ops")
        async with watcher.next_turn() as first:
            for n in range(2, 22):
                await watcher.observe(message(f"m{n}"), room="ops")
                await trio.sleep(2)
        second = await anext(aiter(watcher))
    assert (first.wake.attention.source, first.new_event_ids) == ("DEFER", ("m1",))
    assert len(second.new_event_ids) == 20
    assert stages(tmp_path) == ["OA", "OAH", "OAH"]
    with nunchi.open_reader(tmp_path) as reader:
        assert [turn.outcome for turn in reader.turns()] == ["suppressed", "unknown", "unknown"]
        assert reader.verify().problems == ()


@pytest.mark.parametrize("steps", range(30))
async def test_no_wake_is_taken_after_a_cancel(autojump_clock, nursery, tmp_path, steps):
    log = []

    async def consume():
        async for _ in watcher:
            log.append("wake")
        log.append("closed")

    async with nunchi.open_attention(tmp_path, id="bot", attention=None, manners=None) as watcher:
        nursery.start_soon(consume)
        await watcher.observe(message("m1"), room="ops")
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        watcher.room("ops").cancel()
        log.append("cancel")
        await trio.sleep(1)
    await trio.sleep(1)
    assert log[-2:] == ["cancel", "closed"]
    assert steps < 29 or log[0] == "wake"


async def test_leaving_the_loop_ends_its_turn(autojump_clock, tmp_path):
    triggers = []
    async with nunchi.open_attention(tmp_path, id="bot", attention=None) as watcher:
        for id in ("m1", "m2"):
            await watcher.observe(message(id), room="ops")
            async for turn in watcher:
                triggers.append(turn.wake.trigger_event_id)
                break
    assert (triggers, trio.current_time() < 5) == (["m1", "m2"], True)
