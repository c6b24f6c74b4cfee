"""Notes, follow-ups, schedules and quiet spells."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors import FollowUp, Say, Silence
from nunchi_actors.journal import Clock, Journal
from nunchi_actors.runtime import assemble_runtime
from nunchi_actors.runtime.opening import _ids
from nunchi_actors.testing import (
    ScriptedCapability,
    ScriptedParticipant,
    ScriptedTransport,
    message,
    permit,
    scripted_agent,
)
from nunchi_actors.testing.memory import MemoryStore

BERLIN = ZoneInfo("Europe/Berlin")
HELLO = Say("hello")
REMIND = Say("I will", follow_up=FollowUp(note="ask whether it worked", after_seconds=3600))


class Office:
    """A runtime that can be restarted, on a clock whose date the test chooses."""

    def __init__(self, date=datetime(2027, 1, 4, tzinfo=UTC)):
        self.clock = Clock(lambda: date.timestamp() + trio.current_time(), _ids())
        self.image, self.records, self.posts = None, [], []

    @asynccontextmanager
    async def open(self, script=None, default=HELLO, **settings):
        self.participant = ScriptedParticipant(script, default=default)
        self.store = MemoryStore(self.image)
        async with assemble_runtime(Journal(self.store, threaded=False), self.clock) as runtime:
            self.runtime = runtime
            self.chat = ScriptedTransport(scripted_agent(self.participant, **settings))
            self.chat.posts = self.posts
            runtime.subscribe(self.records.append)
            await runtime.attach(self.chat)
            yield self
        self.image = self.store.image

    async def say(self, event_id, text="hi", room="ops", author="zoe"):
        await self.chat.say(room, message(event_id, text, author_id=author))
        await self.runtime.wait_idle()

    @property
    def followed_up(self):
        return [turn.follow_up for turn in self.participant.turns if turn.follow_up]

    async def memos(self):
        await self.runtime.flush()
        with self.store.durable() as reader:
            return list(reader.memos())


@pytest.fixture
def office():
    return Office()


async def test_a_note_is_shown_after_a_restart_until_its_message_is_deleted(autojump_clock, office):
    async with office.open({"m1": Silence(remember="Ada maintains the installer.")}):
        await office.say("m1")
    async with office.open():
        await office.say("m2")
        await office.say("d1", room="dev")
        await office.chat.room("ops").delete("m1")
        await office.say("m3")
    notes = [[note.text for note in turn.notes] for turn in office.participant.turns]
    assert notes == [["Ada maintains the installer."], [], []]


async def test_a_follow_up_runs_once_and_sees_what_asked_for_it(autojump_clock, office):
    async def answer(turn):
        return nunchi.Reply(text="did it?", target_event_id=turn.trigger.id)

    async with office.open(
        {"m1": REMIND}, default=answer, limits=nunchi.Limits(retention_events=2)
    ):
        await office.say("m1", "remind me")
        for number in range(5):
            await office.chat.room("ops").observe(message(f"c{number}"), context_only=True)
        await trio.sleep(3599)
        assert not office.followed_up
        await trio.sleep(80_000)
        assert await office.memos() == []
    assert [(due["note"], due["late_seconds"]) for due in office.followed_up] == [
        ("ask whether it worked", 0)
    ]
    assert office.posts[-1].action.target_event_id == "m1"


async def test_one_that_came_due_in_an_outage_runs_once_late_and_knows_it(autojump_clock, office):
    async with office.open({"m1": REMIND}):
        await office.say("m1")
    await trio.sleep(5000)
    for late in ([1400], []):
        async with office.open():
            await trio.sleep(60)
        assert [due["late_seconds"] for due in office.followed_up] == pytest.approx(late, abs=6)


async def test_it_waits_out_a_pause_and_a_failing_model(autojump_clock, office):
    answers = [OSError("down"), OSError("down"), Say("here it is")]

    async def flaky(turn):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async with office.open({"m1": REMIND}, default=flaky):
        await office.say("m1")
        await office.runtime.pause()
        await trio.sleep(7200)
        assert not office.followed_up
        await office.runtime.resume()
        await trio.sleep(7200)
    assert [record.outcome for record in office.records] == ["sent", "error", "error", "sent"]


@pytest.mark.parametrize("how", ["stop", "delete", "delete its trigger", "remove"])
async def test_ending_it_in_its_turn_ends_it_for_good(autojump_clock, office, how):
    async def slow(turn):
        await trio.sleep_forever()

    async with office.open({"m1": REMIND}, default=slow):
        await office.say("m1")
        [memo] = await office.memos()
        await trio.sleep(3601)
        if how == "stop":
            office.runtime.cancel()
        elif how == "delete":
            await office.chat.room("ops").delete("m1")
        elif how == "delete its trigger":
            await office.chat.room("ops").delete(office.participant.turns[-1].trigger.id)
        else:
            await office.runtime.remove_memo(memo.id)
        await trio.sleep(80_000)
        assert await office.memos() == []
    assert [record.outcome for record in office.records] == ["sent", "cancelled"]


async def test_it_outlasts_an_outage_during_its_turn(autojump_clock, office):
    async def slow(turn):
        await trio.sleep(5)
        return Say("here it is")

    async with office.open({"m1": REMIND}, default=slow):
        await office.say("m1")
        await trio.sleep(3601)
        office.chat.room("ops").cancel(is_outage=True)
        await trio.sleep(600)
    assert [record.outcome for record in office.records] == ["sent", "cancelled", "sent"]


async def test_it_obeys_the_ceilings(autojump_clock, office):
    soon = Say("I will", follow_up=FollowUp(note="now", after_seconds=1))
    async with office.open({"m1": soon}, manners=nunchi.Manners(max_turns_per_hour=1)):
        await office.say("m1")
        await trio.sleep(3000)
        assert len(office.posts) == 1
        await trio.sleep(9000)
    assert len(office.posts) == 2


@pytest.mark.parametrize(
    ("riders", "refusal"),
    [
        ({"remember": "x" * 501}, "1 to 500 characters"),
        ({"follow_up": FollowUp(note="n", at="soon")}, "ISO 8601"),
        ({"follow_up": FollowUp(note="n", at="2020-01-01T00:00Z")}, "has passed"),
        ({"follow_up": FollowUp(note="n", after_seconds=1e9)}, "a year away"),
        ({"quiet_seconds": float("nan")}, "number of seconds"),
    ],
)
async def test_the_agent_hears_of_what_cannot_be_kept_before_it_promises(
    autojump_clock, office, riders, refusal
):
    async with office.open({"m1": [Say("I will", **riders), Say("I cannot")]}):
        await office.say("m1")
        assert await office.memos() == []
    assert refusal in office.participant.turns[1].refused
    assert [post.action.text for post in office.posts] == ["I cannot"]


async def test_one_person_cannot_fill_the_room(autojump_clock, office):
    async def note(turn):
        return None if turn.refused else Silence(remember=turn.trigger.id)

    async with office.open(default=note):
        for number in range(25):
            await office.say(f"m{number}")
        await office.say("other", author="sam")
        assert [memo.author_id for memo in await office.memos()] == ["zoe"] * 20 + ["sam"]


async def test_a_quiet_spell_lasts_a_day_at_most_and_cannot_be_talked_away(autojump_clock, office):
    script = {"m1": Say("ok", quiet_seconds=10**7), "m3": Say("yes", quiet_seconds=0)}
    async with office.open(script):
        for event_id, text in (("m1", "be quiet"), ("m2", "hi"), ("m3", "vigil, speak up")):
            await office.say(event_id, text)
    async with office.open():
        await office.say("m4")
        await trio.sleep(86_400)
        await office.say("m5")
    outcomes = [record.outcome for record in office.records]
    assert outcomes == ["sent", "suppressed", "sent", "suppressed", "sent"]


@pytest.mark.parametrize("order", [("zoe", "sam"), ("sam", "zoe")])
async def test_nobody_ends_anothers_quiet_spell_by_deleting_their_own(
    autojump_clock, office, order
):
    script = {"zoe": Say("ok", quiet_seconds=600), "sam": Say("ok", quiet_seconds=700)}
    async with office.open(script):
        for person in order:
            await office.say(person, "vigil, be quiet", author=person)
        await office.chat.room("ops").delete("sam")
        await office.say("m3")
    assert office.records[-1].outcome == "suppressed"


@pytest.mark.parametrize("start", [(2027, 3, 27), (2027, 10, 30)], ids=["spring", "autumn"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_change_of_the_clocks_neither_skips_nor_doubles(autojump_clock, start, restarts):
    office, days = Office(datetime(*start, tzinfo=BERLIN)), []
    schedule = [nunchi.Schedule(cron="30 2 * * *", room="ops", note="Sum up.")]
    runs = 3 * 24 * 3 if restarts else 1
    for _ in range(runs):
        async with office.open(schedule=schedule, timezone="Europe/Berlin"):
            await trio.sleep(3 * 86_400 / runs)
        days += [datetime.fromisoformat(due["due_at"]) for due in office.followed_up]
    first = datetime(*start).toordinal()
    assert [day.astimezone(BERLIN).toordinal() - first for day in days] == [0, 1, 2]
    assert len(office.posts) == 3


async def test_a_schedule_that_was_missed_many_times_runs_once(autojump_clock, office):
    schedule = [nunchi.Schedule(cron="0 9 * * *", room="ops", note="Sum up.")]
    for _ in range(2):
        async with office.open(schedule=schedule, timezone="UTC"):
            await trio.sleep(60)
        await trio.sleep(5 * 86_400)
    assert len(office.posts) == 1


async def test_a_room_that_cannot_be_reached_is_named_once(autojump_clock, office, caplog):
    schedule = [nunchi.Schedule(cron="0 9 * * *", room="gneral", note="Sum up.")]
    async with assemble_runtime(Journal(MemoryStore(), threaded=False), office.clock) as runtime:
        agent = scripted_agent(schedule=schedule, timezone="UTC")
        await runtime.join(agent, room="general", send=nunchi.Outlet())
        await trio.sleep(9 * 3600 + 30)
        assert not caplog.messages
        await trio.sleep(600)
    [warning] = caplog.messages
    assert "vigil cannot reach the room gneral" in warning


@pytest.mark.parametrize("cites", ["the follow-up", "its origin"])
async def test_what_is_kept_after_a_follow_ups_proposal_goes_with_the_first_message(
    autojump_clock, office, tmp_path, cites
):
    seats = ScriptedCapability()

    async def book(turn):
        if turn.follow_up:
            return seats.proposal("m1" if cites == "its origin" else turn.trigger.id)
        note = None if turn.refused else "zoe wanted a seat"
        return nunchi.Reply(text="it ended", target_event_id=turn.trigger.id, remember=note)

    allowed = permit(tmp_path, seats.capability, report_results=True)
    async with office.open({"m1": [REMIND, book]}, default=book, authorization=allowed):
        await office.say("m1")
        await trio.sleep(4000)
        assert [post.action.text for post in office.posts] == ["I will", "it ended"]
        assert office.posts[-1].action.target_event_id == "m1"
        await office.chat.room("ops").delete("m1")
        assert await office.memos() == []
