"""Attention alone."""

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
        first = await anext(watcher)
        for n in range(2, 22):
            await watcher.observe(message(f"m{n}"), room="ops")
            await trio.sleep(2)
        second = await anext(watcher)
    assert (first.wake.attention.source, first.new_event_ids) == ("DEFER", ("m1",))
    assert len(second.new_event_ids) == 20
    assert stages(tmp_path) == ["OA", "OAH", "OAH"]
    with nunchi.open_reader(tmp_path) as reader:
        assert [turn.outcome for turn in reader.turns()] == ["suppressed", "unknown", "unknown"]
        assert reader.verify().problems == ()


async def test_a_cancel_drops_a_wake_that_is_not_yet_taken(autojump_clock, tmp_path):
    async with nunchi.open_attention(tmp_path, id="bot", attention=None) as watcher:
        for room in ("ops", "dev"):
            await watcher.observe(message("m1"), room=room)
            await trio.sleep(5)
        watcher.room("ops").cancel()
        assert (await anext(watcher)).wake.room.id == "dev"
