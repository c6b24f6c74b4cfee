"""What brings a second look, beyond a message that arrives while the agent composes."""

import pytest
import trio

import nunchi_actors as nunchi

MANNERS = nunchi.Manners()


class SlowOutlet(nunchi.Outlet):
    def __init__(self):
        self.asked, self.is_open, self.waits, self.posts = trio.Event(), trio.Event(), 0, []

    async def ready(self):
        self.waits += 1
        self.asked.set()
        await self.is_open.wait()

    async def send(self, effect):
        self.posts.append(effect.action.text)
        return nunchi.Delivery(status="sent")


async def repeat_the_news(turn):
    texts = {event.id: event.text for event in turn.wake.events}
    return nunchi.Say(text=texts[turn.new_event_ids[-1]])


async def edit(scene, id, text, author="zoe"):
    await scene.room.edit(nunchi.Message(id=id, author_id=author, text=text))


@pytest.mark.parametrize("outage_seconds", [1, 250])  # Of a turn's 300.
@pytest.mark.parametrize("change", ["message", "edit"])
async def test_news_while_a_post_waits_for_its_transport_gets_a_second_look(
    autojump_clock, scene, tmp_path, change, outage_seconds
):
    scene.action, outlet = repeat_the_news, SlowOutlet()
    async with scene.open(tmp_path, send=outlet, manners=MANNERS):
        await scene.say("m1", "use A")
        await outlet.asked.wait()
        await trio.sleep(outage_seconds)
        await (scene.say("m2", "use B") if change == "message" else edit(scene, "m1", "use B"))
        outlet.is_open.set()
        await scene.room.wait_idle()
    assert (outlet.posts, scene.outcomes) == (["use B"], ["sent"])


@pytest.mark.parametrize("manners", [MANNERS, None])
async def test_a_post_waits_for_its_transport_once(autojump_clock, scene, tmp_path, manners):
    outlet = SlowOutlet()
    outlet.is_open.set()
    async with scene.open(tmp_path, send=outlet, manners=manners):
        await scene.turn("m1")
    assert (outlet.waits, outlet.posts) == (1, ["hello"])


async def test_a_transport_that_cannot_get_ready_is_named(autojump_clock, scene, tmp_path):
    class Broken(SlowOutlet):
        async def ready(self):
            raise OSError("no line")

    outlet = Broken()
    async with scene.open(tmp_path, send=outlet, manners=MANNERS):
        await scene.turn("m1")
    assert (outlet.posts, scene.outcomes) == ([], ["error"])
    assert "no line" in scene.records[0].detail


@pytest.mark.parametrize(
    ("edited", "text", "is_news"),
    [
        ("trigger", "changed", True),
        ("also-new", "changed", True),
        ("cited", "changed", True),
        ("trigger", "hi", False),
        ("old", "changed", False),
    ],
)
async def test_an_edit_gets_a_second_look_if_the_turn_is_about_that_message(
    autojump_clock, scene, tmp_path, edited, text, is_news
):
    async def speak(turn):
        if turn.draft is None:
            await edit(scene, edited, text)
        return nunchi.Reply(text="so", target_event_id="cited")

    async with scene.open(tmp_path, manners=MANNERS):
        scene.action = None
        await scene.say("old")
        await scene.turn("cited")
        scene.action = speak
        await scene.say("also-new")
        await scene.turn("trigger")
    second_looks = [turn for turn in scene.turns if turn.draft]
    assert [turn.new_event_ids for turn in second_looks] == [(edited,)] * is_news
    for turn in second_looks:
        assert [event.id for event in turn.wake.events if event.text == "changed"] == [edited]
    assert scene.outcomes == ["silent", "sent"]


async def test_an_edit_that_the_agent_has_seen_gets_no_second_look(autojump_clock, scene, tmp_path):
    async def judge(request):
        await edit(scene, "m1", "use B")
        return nunchi.Judgment(disposition="WAKE")

    async def speak(turn):
        await scene.room.observe(
            nunchi.Reaction(
                id="r1", author_id="zoe", target_event_id="m1", reaction="👍", operation="add"
            )
        )
        scene.judgment = nunchi.Judgment(disposition="SUPPRESS", confidence=1)
        return await repeat_the_news(turn)

    scene.judgment, scene.action = judge, speak
    async with scene.open(tmp_path, manners=MANNERS):
        await scene.turn("m1", "use A")
    assert ([action.text for action in scene.sent], len(scene.turns)) == (["use B"], 1)
