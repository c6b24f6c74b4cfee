"""Settling, bot chains, second looks, waiting, ceilings and back-off."""

from itertools import pairwise

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.rules.manners import LULL_SECONDS
from tests.support.rooms import ids, stages

BOT = {"author": "ci", "actors": {"ci": nunchi.Actor(kind="bot")}}


def manners(**settings):
    return {"manners": nunchi.Manners(**settings)}


async def seat_two(runtime, speak, posts, **settings):
    """Two agents that see each other's posts."""
    rooms = []

    def sender(author):
        async def send(action):
            posts.append((author, action.text))
            post = nunchi.Message(id=f"p{len(posts)}", author_id=author, text=action.text)
            for room in rooms:
                await room.observe(post)
            return nunchi.Delivery(status="sent", events=(post,))

        return send

    for id in ("ada", "bo"):
        agent = nunchi.Agent(id=id, participant=speak, **manners(**settings))
        rooms.append(await runtime.join(agent, room="ops", send=sender(id)))
    return rooms


async def ask_all(runtime, rooms, id):
    for room in rooms:
        await room.observe(nunchi.Message(id=id, author_id="zoe", text="which port?"))
    await runtime.wait_idle()


async def test_a_quick_correction_makes_one_turn_that_sees_both(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, **manners()):
        await scene.say("m1", "use A")
        await trio.sleep(0.5)
        await scene.turn("m2", "wait, B")
        assert trio.current_time() == pytest.approx(1.1)
    assert [request.new_event_ids for request in scene.requests] == [("m1", "m2")]


async def test_a_room_that_never_settles_is_judged_at_the_maximum(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, **manners(settle_max_seconds=3)):
        for n in range(8):
            await scene.say(f"m{n}")
            await trio.sleep(0.4)
        assert [request.trigger_event_id for request in scene.requests] == ["m7"]


@pytest.mark.parametrize("seconds", [0, 400])
@pytest.mark.parametrize("look_again", [True, False])
async def test_two_agents_stop_answering_each_other(autojump_clock, tmp_path, seconds, look_again):
    async def always(turn):
        await trio.sleep(seconds / 2)
        return nunchi.Say(text="and another thing")

    posts, records = [], []
    async with nunchi.open_runtime(tmp_path, on_turn=records.append) as runtime:
        rooms = await seat_two(runtime, always, posts, max_bot_turns=4, look_again=look_again)
        for round in (1, 2):
            posts_before = len(posts)
            await ask_all(runtime, rooms, f"m{round}")
            assert 4 <= len(posts) - posts_before <= 6  # Both may be composing at the limit.
            assert records[-1].outcome == "limited"
            await trio.sleep(LULL_SECONDS)


@pytest.mark.parametrize("look_again", [True, False])
async def test_a_person_who_interrupts_bots_gets_an_answer_and_no_new_round(
    autojump_clock, tmp_path, look_again
):
    async def always(turn):
        return nunchi.Say(text="and another thing")

    posts = []
    async with nunchi.open_runtime(tmp_path) as runtime:
        rooms = await seat_two(runtime, always, posts, look_again=look_again)
        await ask_all(runtime, rooms, "start")
        for number in range(3):
            posts.clear()
            await ask_all(runtime, rooms, f"STOP{number}")
            assert sorted(author for author, _ in posts) == ["ada", "bo"]


async def relay(scene, event_id, author):
    """A message through a bridge, whose author may be a person or a bot."""
    message = nunchi.Message(id=event_id, author_id=author, text="and why?")
    await scene.room.observe(message, actors={author: nunchi.Actor(kind="unknown")}, attested=False)
    await scene.room.wait_idle()


async def test_people_behind_a_bridge_are_answered_and_a_loop_through_it_ends(
    autojump_clock, scene, tmp_path
):
    async with scene.open(tmp_path, **manners()):
        for number in range(40):
            await relay(scene, f"m{number}", ("ann", "ben")[number % 2])
        assert scene.outcomes == ["sent"] * 25 + ["limited"] * 15
        await relay(scene, "newcomer", "cy")
        assert scene.outcomes[-1] == "sent"
        for number in range(40):
            await trio.sleep(LULL_SECONDS if number == 39 else 0)
            await relay(scene, f"n{number}", "ann")
    assert scene.outcomes[-2:] == ["limited", "sent"]


async def test_a_chatty_build_bot_is_not_a_chain(autojump_clock, scene, tmp_path):
    scene.action = None
    async with scene.open(tmp_path, **manners(max_bot_turns=2)):
        for n in range(5):
            await scene.turn(f"m{n}", **BOT)
    assert scene.outcomes == ["silent"] * 5


async def test_bots_do_not_bury_a_persons_question(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, **manners(max_bot_turns=2, look_again=False)):
        reached, release = scene.hold("speak")
        await scene.say("m1")
        await reached.wait()
        await scene.say("question")
        await scene.say("own", author="vigil")
        for n in range(5):
            await scene.say(f"notice{n}", **BOT)
        release.set()
        await scene.room.wait_idle()
        await scene.turn("another notice", **BOT)
    assert scene.outcomes == ["sent", "sent", "limited"]


async def test_a_slow_answer_is_not_lost_to_a_second_look(autojump_clock, scene, tmp_path):
    async def slow(turn):
        await trio.sleep(200)
        if len(scene.turns) == 1:
            await scene.say("lol")
        return nunchi.Say(text="done")

    scene.action = slow
    async with scene.open(tmp_path, **manners()):
        await scene.turn("m1")
    assert scene.outcomes[0] == "sent"


async def test_a_mention_does_not_wait_for_a_refused_judge(autojump_clock, scene, tmp_path):
    scene.judgment = nunchi.BackendError("rate-limited", "429", retry_after_seconds=500)
    async with scene.open(tmp_path):
        await scene.turn("m1")
        await scene.say("chatter")
        await trio.sleep(100)
        assert scene.outcomes == ["sent"]
        await scene.turn("m2", mentioned_actor_ids=["vigil"])
        assert trio.current_time() < 101
    assert (len(scene.requests), scene.turns[1].wake.attention.source) == (1, "ERROR_FALLBACK")


async def test_people_are_answered_without_a_cap(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, **manners()):
        for n in range(30):
            await scene.turn(f"m{n}")
    assert scene.outcomes == ["sent"] * 30


@pytest.mark.parametrize(("news", "posted"), [("never mind", []), ("I meant B", ["B it is"])])
async def test_news_during_a_turn_gets_a_second_look_and_no_second_turn(
    autojump_clock, scene, tmp_path, news, posted
):
    async def speak(turn):
        if turn.draft is None:
            return nunchi.Say(text="A it is")
        return None if news == "never mind" else nunchi.Say(text="B it is")

    scene.action = speak
    async with scene.open(tmp_path, **manners()):
        reached, release = scene.hold("speak")
        await scene.say("m1", "use A")
        await reached.wait()
        await scene.say("m2", news)
        release.set()
        await scene.room.wait_idle()
    assert [action.text for action in scene.sent] == posted
    assert (len(scene.records), scene.turns[1].new_event_ids) == (1, ("m2",))
    with nunchi.open_reader(tmp_path) as reader:
        assert list(reader.receipts())[2]["body"]["delivered_event_ids"] == ["m1", "m2"]
        assert len(reader.explain("m2").turns) == 1


async def test_news_is_not_lost_when_the_second_look_fails(autojump_clock, scene, tmp_path):
    async def speak(turn):
        if len(scene.turns) == 1:
            await scene.say("m2")
        if turn.draft:
            raise OSError("down")
        return nunchi.Say(text="hello")

    scene.action = speak
    async with scene.open(tmp_path, **manners()):
        await scene.turn("m1")
    assert scene.outcomes == ["error", "sent"]


async def test_the_slower_agent_sees_the_other_answer_first(autojump_clock, tmp_path):
    async def speak(turn):
        await trio.sleep(1 if turn.wake.self.actor_id == "ada" else 5)
        answered = any(event.text == "8080" for event in turn.wake.events)
        return None if answered else nunchi.Say(text="8080")

    posts = []
    async with nunchi.open_runtime(tmp_path) as runtime:
        await ask_all(runtime, await seat_two(runtime, speak, posts), "m1")
    assert posts == [("ada", "8080")]


@pytest.mark.parametrize(
    ("meanwhile", "triggers"), [("quiet", ["m1", "m1"]), ("stop", ["m1"]), ("talk", ["m1", "m2"])]
)
async def test_wait_is_judged_once_more_only_in_a_quiet_room(
    autojump_clock, scene, tmp_path, meanwhile, triggers
):
    scene.action = nunchi.Wait()
    async with scene.open(tmp_path, **manners()):
        await scene.turn("m1")
        if meanwhile == "stop":
            scene.room.cancel()
        elif meanwhile == "talk":
            scene.action = None
            await scene.turn("m2")
        await trio.sleep(200)
    assert [request.trigger_event_id for request in scene.requests] == triggers
    assert scene.requests[-1].new_event_ids == (triggers[-1],)


@pytest.mark.parametrize("ceiling", [{"max_turns_per_hour": 2}, {"max_tokens_per_hour": 200}])
async def test_a_ceiling_holds_across_dormancy_and_lifts_after_an_hour(
    autojump_clock, scene, tmp_path, ceiling
):
    scene.judgment = nunchi.Judgment(disposition="WAKE", usage=nunchi.Usage(90, 10))
    async with scene.open(tmp_path, **manners(**ceiling)):
        for n, pause in enumerate([1, 400, 3600, 0]):
            await scene.turn(f"m{n}")
            await trio.sleep(pause)
    assert scene.outcomes == ["sent", "sent", "limited", "sent"]
    assert stages(tmp_path)[2] == "O"


@pytest.mark.parametrize(
    ("failure", "gaps"),
    [
        (OSError("down"), [0, 0, 1, 2, 4]),
        (nunchi.BackendError("rate-limited", "429", retry_after_seconds=3), [3, 3, 4, 8, 16]),
    ],
)
async def test_a_failing_provider_is_left_alone_for_longer_each_time(
    autojump_clock, scene, tmp_path, failure, gaps
):
    times = []

    async def fails(request):
        times.append(trio.current_time())
        raise failure

    scene.judgment = fails
    async with scene.open(tmp_path, **manners(settle_seconds=0)):
        for n in range(6):
            await scene.turn(f"m{n}")
    assert [round(later - earlier) for earlier, later in pairwise(times)] == gaps
    assert scene.outcomes == ["sent"] * 6  # Doubt still wakes the agent.


async def test_facts_point_at_the_agents_own_part(autojump_clock, scene, tmp_path):
    async with scene.open(tmp_path, **manners()):
        await scene.turn("m1")
        await trio.sleep(60)
        await scene.turn("m2", author="sam")
    facts = scene.requests[1].facts
    assert facts["pace"] == {"messages_in_last_5_minutes": 3, "speakers": 3}
    assert facts["share"]["own_event_ids"] == [ids(scene.requests[1])[1]]
    assert facts["own_recent_turns"] == [
        {"trigger_event_id": "m1", "outcome": "sent", "seconds_ago": 61}
    ]
    assert scene.turns[1].facts == facts
