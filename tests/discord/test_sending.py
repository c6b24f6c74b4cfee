"""The send promise, through the real runtime: every fault, crossed with every time to cancel."""

import attrs
import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.journal import open_reader
from nunchi_actors.testing.discord import Fault, Hold, open_discord
from nunchi_actors.transports.discord.intake import Intake
from tests.discord.harness import scene_in, seated

# The faults, the posts that must exist afterwards, and the only true outcome.
FAULTS = {
    "slow answer": ([Fault(delay_seconds=0.2)], 1, "sent"),
    "429": ([Fault(429)], 1, "sent"),
    "global 429": ([Fault(429, is_global=True)], 1, "sent"),
    "long 429": ([Fault(429, retry_after=600)], 0, "unavailable"),
    "502 after storing": ([Fault(502, stored=True)], 1, "sent"),
    "502 after storing, then 403": ([Fault(502, stored=True), Fault(403)], 1, "unknown"),
    "403": ([Fault(403)], 0, "failed"),
    "503": ([Fault(503)], 1, "sent"),
    "503 after storing, always": ([Fault(503, stored=True)] * 3, 1, "unknown"),
    "reset after storing": ([Fault(reset=True, stored=True)], 1, "sent"),
    "reset, then 403": ([Fault(reset=True), Fault(403)], 0, "unknown"),
}
each_fault = pytest.mark.parametrize(("faults", "stored", "outcome"), FAULTS.values(), ids=FAULTS)


def hold_first(discord, faults):
    hold = Hold()
    discord.inject(attrs.evolve(faults[0], hold=hold), *faults[1:])
    return hold


def deliveries(state):
    with open_reader(state) as reader:
        assert not reader.verify().problems
        return [r["body"]["delivery"] for r in reader.receipts() if r["stage"] == "transport"]


def texts(discord):
    return [post.content for post in discord.posts]


@each_fault
async def test_a_cancel_after_the_commit_point_changes_nothing(tmp_path, faults, stored, outcome):
    async with open_discord() as discord:
        # A channel that Discord has limited for long stays so; the next send goes to another.
        other = discord.add_channel("other") if outcome == "unavailable" else discord.channel
        rooms = [discord.channel.id, other.id]
        async with seated(discord, tmp_path, "first", "next", rooms=rooms) as scene:
            hold = hold_first(discord, faults)
            discord.say("one")
            await discord.wait_for(lambda: hold.reached)
            scene.runtime.cancel()
            hold.release()
            assert await scene.outcomes(1) == [outcome]
            assert len({request.json["nonce"] for request in discord.requests("post")}) == 1
            discord.say("two", channel=other)
            assert await scene.outcomes(2) == [outcome, "sent"]
    assert texts(discord) == ["first"] * stored + ["next"]
    assert deliveries(tmp_path) == [outcome, "sent"]


@each_fault
async def test_a_cancel_before_it_sends_nothing(tmp_path, faults, stored, outcome):
    async with scene_in(tmp_path, "first", "next") as scene:
        discord = scene.discord
        discord.inject(*faults)
        scene.script.gate = trio.Event()
        discord.say("one")
        await discord.wait_for(lambda: scene.script.turns)
        scene.script.gate.set()
        scene.runtime.cancel()
        assert await scene.outcomes(1) == ["cancelled"]
        assert discord.requests("post") == []
        discord.say("two")  # The fault is left for this one.
        assert await scene.outcomes(2) == ["cancelled", outcome]
    assert texts(discord) == ["next"] * stored
    assert deliveries(tmp_path) == [outcome]


@each_fault
@pytest.mark.slow
async def test_a_shutdown_in_flight_waits_for_the_truth(tmp_path, faults, stored, outcome):
    async def run(task_status):
        with trio.CancelScope() as scope:
            async with seated(discord, tmp_path, "first"):
                task_status.started(scope)
                await trio.sleep_forever()

    async with open_discord() as discord:
        async with trio.open_nursery() as nursery:
            scope = await nursery.start(run)
            hold = hold_first(discord, faults)
            discord.say("one")
            await discord.wait_for(lambda: hold.reached)
            scope.cancel()
            await trio.sleep(0.05)
            hold.release()
        assert deliveries(tmp_path) == [outcome]
        async with seated(discord, tmp_path, "next") as scene:
            discord.say("two")
            assert await scene.outcomes(1) == ["sent"]
    assert texts(discord) == ["first"] * stored + ["next"]


@pytest.mark.parametrize("retraction", ["delete", "stop"])
async def test_no_post_overtakes_a_retraction_that_waits_in_line(tmp_path, monkeypatch, retraction):
    holds, take = (Hold(), Hold()), Intake.take

    async def take_slowly(self, channel_id, event, data):
        if "hold" in data:
            await holds[data["hold"]].wait()
        await take(self, channel_id, event, data)

    monkeypatch.setattr(Intake, "take", take_slowly)
    async with open_discord() as discord:
        discord.interactions.patience_seconds = 60
        async with seated(discord, tmp_path, "too late", operators=discord.user.id) as scene:
            discord.say("", type=6, hold=0)
            asked = discord.say("one")
            discord.say("", type=6, hold=1)
            if retraction == "delete":
                discord.delete(asked)
            else:
                stop = discord.command("/nunchi stop")
                await discord.wait_for(lambda: stop.callback_type)
            holds[0].release()
            await discord.wait_for(lambda: scene.script.turns)
            await trio.sleep(0.5)
            holds[1].release()
            assert await scene.outcomes(1) == ["cancelled"]
    assert discord.posts == []


async def test_a_known_rate_limit_is_waited_out_where_a_stop_still_counts(tmp_path):
    async with (
        open_discord(rate_limit=(1, 25)) as discord,
        seated(discord, tmp_path, "first", "second", backfill_messages=0) as scene,
    ):
        discord.say("one")
        assert await scene.outcomes(1) == ["sent"]  # Although discord.py is still sleeping.
        discord.say("two")
        await discord.wait_for(lambda: len(scene.script.turns) == 2)
        await trio.sleep(0.2)
        scene.runtime.cancel()
        assert await scene.outcomes(2) == ["sent", "cancelled"]
    assert len(discord.requests("post")) == 1


@pytest.mark.parametrize(
    "altered",
    [
        {"channel_id": "1"},
        {"author": {"id": "1"}},
        {"nonce": "else"},
        {"content": "else", "nonce": None},
        {"message_reference": {"message_id": "1"}},
        {"message_reference": None},
        {"id": None},
    ],
    ids=str,
)
async def test_an_answer_that_shows_another_message_is_unknown(tmp_path, altered):
    def reply(turn):
        return nunchi.Reply(text="yes", target_event_id=turn.wake.trigger_event_id)

    async with scene_in(tmp_path, reply) as scene:
        scene.discord.inject(Fault(altered=altered))
        scene.discord.say("well?")
        assert await scene.outcomes(1) == ["unknown"]


async def test_only_the_first_part_of_a_reply_points_and_a_lost_part_is_counted(tmp_path):
    def reply(turn):
        text = "\n\n".join(letter * 1500 for letter in "abc")
        return nunchi.Reply(text=text, target_event_id=turn.wake.trigger_event_id)

    async with scene_in(tmp_path, reply) as scene:
        discord = scene.discord
        discord.inject(Fault(), Fault(), Fault(403))
        asked = discord.say("well?")
        assert await scene.outcomes(1) == ["unknown"]
        assert "2 of 3 parts" in scene.records[0].detail
        assert [post.reply_to_id for post in discord.posts] == [asked.id, None]
        assert len({request.json["nonce"] for request in discord.requests("post")}) == 3


async def test_pings_are_opt_in_and_never_reach_roles_or_everyone(tmp_path):
    def reply(turn):
        text = f"@everyone {role} {sam.mention}"
        return nunchi.Reply(text=text, target_event_id=turn.wake.trigger_event_id)

    async with scene_in(tmp_path, reply, pings=["users", "reply"]) as scene:
        discord = scene.discord
        role, sam = discord.add_role("ops"), discord.add_user("sam")
        discord.say("well?")
        [post] = await discord.wait_for_posts(1)
        assert post.pinged == (sam.id, discord.user.id)


@pytest.mark.parametrize(("given", "stored"), [("👍", "👍"), ("<a:party:12>", "party:12")])
async def test_reactions_are_added_and_removed(tmp_path, given, stored):
    def react(operation):
        return lambda _: nunchi.React(
            target_event_id=target.event_id, reaction=given, operation=operation
        )

    async with scene_in(tmp_path, react("add"), react("remove")) as scene:
        discord = scene.discord
        target = discord.say("one")
        await scene.outcomes(1)
        assert target.reactions == {(discord.bot.id, stored)}
        discord.say("two")
        assert await scene.outcomes(2) == ["sent", "sent"]
        assert target.reactions == set()
        events, _ = await scene.look()
        assert [e.operation for e in events.values() if e.type == "reaction"] == ["add", "remove"]


@pytest.mark.parametrize("reaction", ["thumbs up", "..", "../../typing", "a?b#c"])
async def test_a_reaction_that_is_no_emoji_fails_and_reaches_no_other_route(tmp_path, reaction):
    def react(turn):
        return nunchi.React(target_event_id=turn.wake.trigger_event_id, reaction=reaction)

    async with scene_in(tmp_path, react) as scene:
        before = len(scene.discord.requests())
        scene.discord.say("one")
        assert await scene.outcomes(1) == ["failed"]
        assert {request.kind for request in scene.discord.requests()[before:]} <= {"react"}


async def test_a_missing_permission_is_told_once_with_its_remedy(tmp_path, caplog):
    async with scene_in(tmp_path, "a", "b") as scene:
        scene.discord.deny("send_messages")
        for count in (1, 2):
            scene.discord.say("well?")
            assert await scene.outcomes(count) == ["failed"] * count
    assert "Send Messages" in scene.records[1].detail
    assert caplog.text.count("Send Messages in Threads") == 1
