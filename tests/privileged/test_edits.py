"""A proposal stands on the words that asked for it, and ends visibly when its room stops."""

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.actors.messages import EDITED

from .bench import proposal, rule


def request(text):
    return nunchi.Message(id="m1", author_id="zoe", text=text)


async def test_an_edit_ends_a_waiting_proposal_and_the_new_text_is_judged(autojump_clock, bench):
    async with bench.running():
        approval = await bench.waiting("m1")
        await bench.room.edit(request("do NOT write it down"))
        ruling = await bench.runtime.approve(approval.id)
        await bench.room.wait_idle()
    assert ruling.outcome == "refused"
    assert bench.files == {}
    assert bench.journalled_outcomes() == ["cancelled", "silent"]
    assert bench.records[1].detail == EDITED
    judged = bench.requests[-1]
    assert (judged.new_event_ids, judged.events[-1].text) == (("m1",), "do NOT write it down")


async def test_a_link_preview_is_no_edit(autojump_clock, bench):
    async with bench.running():
        approval = await bench.waiting("m1")
        await bench.room.edit(request("please write it down"))
        await bench.room.wait_idle()
        assert (await bench.runtime.approve(approval.id)).outcome == "sent"


@pytest.mark.parametrize("steps", range(0, 60, 2))
async def test_no_effect_begins_on_the_old_text_once_an_edit_has_returned(
    autojump_clock, bench, steps
):
    """Policy allows it directly, and the edit comes at any moment of the turn."""
    texts_at_effect, text = [], "restart web"

    async def perform(grant):
        texts_at_effect.append(text)
        return nunchi.Delivery(status="sent")

    async def obey(turn):
        if turn.wake.events[0].text == "restart web":
            await trio.lowlevel.checkpoint()
            return proposal(capability="web.restart")
        return None

    restart = nunchi.Capability(
        name="web.restart",
        description="",
        resource_kind="workspace-file",
        operation={},
        resource_id=lambda operation: operation["path"],
        perform=perform,
    )
    bench.allow(rule(capability="web.restart", direct_allow=True, impact="low"))
    bench.action = obey
    async with bench.running(restart):
        await bench.room.observe(request(text))
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        await bench.room.edit(request("do NOT restart web"))
        text = "do NOT restart web"
        await bench.room.wait_idle()
    assert texts_at_effect in ([], ["restart web"])
    assert texts_at_effect or bench.turns[-1].wake.events[0].text == text


async def test_a_stop_after_the_edit_reaches_the_turn_on_the_new_text(autojump_clock, bench):
    async with bench.running():
        await bench.waiting("m1")
        await bench.room.edit(request("never mind"))
        bench.room.cancel()
        await bench.room.wait_idle()
    assert bench.journalled_outcomes() == ["cancelled"]


async def test_a_proposal_that_waits_at_a_stop_ends_as_unanswered(autojump_clock, bench):
    async with bench.running():
        await bench.waiting("m1")
    assert bench.journalled_outcomes() == ["cancelled"]
    assert "unanswered" in bench.last.detail
