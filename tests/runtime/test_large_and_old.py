"""What a snapshot shows of a message that is very old or very large."""

import pytest

import nunchi_actors as nunchi
from nunchi_actors.contract import Identity
from nunchi_actors.rules.entries import make_entry
from nunchi_actors.rules.window import Window
from tests.support.rooms import ids


@pytest.mark.parametrize("retention_events", [512, 8])
@pytest.mark.parametrize("is_deleted", [False, True])
async def test_a_reply_brings_its_target_into_view(
    autojump_clock, scene, tmp_path, retention_events, is_deleted
):
    async def quote(turn):
        await turn.expand("around", "old")
        return nunchi.Reply(text="it is", target_event_id="old")

    scene.action = None if is_deleted else quote
    async with scene.open(tmp_path, limits=nunchi.Limits(retention_events=retention_events)):
        for event_id in ("old", *(f"m{number}" for number in range(31))):
            message = nunchi.Message(id=event_id, author_id="sam", text="we freeze on Friday")
            await scene.room.observe(message, context_only=True)
        await scene.room.edit(nunchi.Message(id="old", author_id="sam", text="on Monday"))
        if is_deleted:
            await scene.room.delete("old")
        await scene.turn("q", "is this still true?", reply_to_event_id="old")
    wake = scene.turns[0].wake
    if is_deleted:
        assert "old" not in ids(wake)
    else:
        assert (wake.events[0].id, wake.events[0].text) == ("old", "on Monday")
        assert scene.outcomes == ["sent"]


async def test_a_long_paste_keeps_its_head_and_its_tail(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path):
        await scene.turn("m1", "here is my log: " + "x" * 90_000 + " why does it fail?")
    text = scene.turns[0].wake.events[0].text
    assert text.startswith("here is my log: ")
    assert text.endswith(" why does it fail?")
    assert "[clipped: " in text


def test_a_flood_of_mentions_stays_within_the_windows_budget():
    window = Window(Identity(participant_id="vigil", actor_id="vigil"), nunchi.Limits())
    for number, count in enumerate((50_000, *[1500] * 12)):
        mentioned = [*(f"u{each}" for each in range(count)), "vigil"]
        event = nunchi.Message(
            id=f"m{number}", author_id="z", text="hi", mentioned_actor_ids=mentioned
        )
        window.add(make_entry(event, {}, 0)[0], is_news=True)
        held = {id(s.entry): s.entry for s in (*window.newest_first(), *window.mentions_after(0))}
        assert (
            sum(len(entry.cast) for entry in held.values()) * 200 < nunchi.Limits().retention_bytes
        )
        assert window.mentions_after(number)[0].entry.event.text == "hi"


async def test_the_agent_and_why_are_told_of_a_file_that_was_not_read(
    autojump_clock, scene, tmp_path
):
    file = nunchi.Attachment(id="a1", name="message.txt", url="https://example.org/a1")
    async with scene.open(tmp_path):
        message = nunchi.Message(id="m1", author_id="zoe", text="see the file")
        await scene.room.observe(message, attachments=[file])
        await scene.room.wait_idle()
    [described] = scene.turns[0].beside()["attachments"]["m1"]
    assert described["not_read"] == "this agent does not read attachments"
    with nunchi.open_reader(tmp_path) as reader:
        assert [audit.kind for audit in reader.audits()] == ["attachment-unread"]
