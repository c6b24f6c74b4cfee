"""Transactional sessions, with the real programs in a room of the real runtime."""

import json
import shutil

import pytest

import nunchi_actors as nunchi
from tests.agents.bench import files_under, holding, until
from tests.agents.provider import INPUT_TOKENS, OUTPUT_TOKENS, Hang, Held, Prose
from tests.agents.seat import REJECTED, members_of, seated

pytestmark = pytest.mark.heavy


def saying(text):
    return {"kind": "message", "text": text}


def shown(request):
    """For each of our messages in the conversation, what the people's events in it say."""
    wakes = (prompt["wake"] for prompt in request.prompts)
    return [
        [e["text"].removeprefix("said ") for e in wake["events"] if e["author_id"].lower() == "zoe"]
        for wake in wakes
    ]


def transcripts(bench):
    return list(bench.state.rglob("*.jsonl"))


async def test_only_an_accepted_turn_is_remembered(bench, kind):
    provider = bench.provider
    provider.will(saying("first answer"), REJECTED | {"text": "second answer"}, Hang)
    async with seated(bench, bench.participant(kind, executable=bench.spy(kind))) as seat:
        assert await seat.turn("one") == "sent"
        (transcript,) = transcripts(bench)
        committed = transcript.read_bytes()
        assert await seat.turn("two") == "error"

        await seat.hear("three")
        await until(lambda: len(provider.requests) == 3)
        groups = {run["pid"] for run in bench.runs}
        assert members_of(groups)
        seat.room.cancel()
        assert await seat.outcome() == "cancelled"
        assert members_of(groups) == []
        assert transcripts(bench) == [transcript]
        assert transcript.read_bytes() == committed

        assert await seat.turn("four") == "silent"
        last = seat.turns[-1]
        assert (last.input_tokens, last.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)

    assert shown(bench.request) == [["one"], ["two", "three", "four"]]
    assert "first answer" in bench.request.text
    assert "second answer" not in bench.request.text
    for abandoned in provider.requests[1:3]:
        [trigger] = (line for line in abandoned.messages[-1].splitlines() if "trigger" in line)
        as_stored = json.dumps(trigger)[1:-1]
        assert as_stored in abandoned.text and as_stored not in bench.request.text
        for directory in bench.state.glob(f"{kind}-*"):
            assert holding(directory, as_stored) == []
    assert len(transcripts(bench)) == 1


@pytest.mark.slow
async def test_a_session_outlives_a_restart_and_a_move_of_the_state_directory(bench, kind):
    async with seated(bench, bench.participant(kind)) as seat:
        assert await seat.turn("one") == "silent"
    bench.state = shutil.move(bench.state, bench.directory / "moved")
    async with seated(bench, bench.participant(kind)) as seat:
        assert await seat.turn("two") == "silent"
    assert shown(bench.request) == [["one"], ["two"]]
    assert len(transcripts(bench)) == 1


@pytest.mark.parametrize("damage", ["removed", "garbled"])
@pytest.mark.slow
async def test_a_lost_transcript_starts_a_new_session_in_the_same_turn(bench, kind, damage, caplog):
    async with seated(bench, bench.participant(kind)) as seat:
        await seat.turn("one")
        (transcript,) = transcripts(bench)
        transcript.unlink() if damage == "removed" else transcript.write_text("garbage")
        assert await seat.turn("two") == "silent"
        assert shown(bench.request) == [["one", "two"]]
        await seat.turn("three")
        assert shown(bench.request) == [["one", "two"], ["three"]]
    assert caplog.text.count("new session in ops, because the transcript") == 1


@pytest.mark.slow
async def test_expansions_and_corrections_leave_one_exchange_and_no_malformed_one(bench, kind):
    limits = nunchi.Limits(snapshot_events=1)
    async with seated(bench, bench.participant(kind), limits=limits) as seat:
        earlier = nunchi.Message(id="old", author_id="zoe", text="long ago")
        await seat.room.observe(earlier, context_only=True)
        bench.provider.will(
            {"kind": "expand", "direction": "before"}, Prose("mumble"), saying("ah")
        )
        assert await seat.turn("one") == "sent"
        assert "long ago" not in bench.provider.requests[0].text
        await seat.turn("two")
    assert shown(bench.request) == [["one"], ["two"]]
    assert "long ago" in bench.request.text
    assert "mumble" not in bench.request.text
    assert len(transcripts(bench)) == 1


@pytest.mark.slow
async def test_a_second_look_continues_the_first(bench, kind):
    draft = Held(saying("use A"))
    bench.provider.will(draft, saying("use B"))
    manners = nunchi.Manners(settle_seconds=0)
    async with seated(bench, bench.participant(kind), manners=manners) as seat:
        await seat.hear("one")
        await until(lambda: bench.provider.requests)
        await seat.hear("two")
        await seat.runtime.flush()
        draft.release.set()
        await seat.outcome()
    assert [action.text for action in seat.sent] == ["use B"]
    assert shown(bench.provider.requests[1])[-1][-1] == "two"
    assert bench.provider.requests[1].prompts[1]["draft"]["text"] == "use A"
    assert len(transcripts(bench)) == 1


async def test_a_deleted_message_leaves_the_session_and_the_disk(bench, kind):
    async with seated(bench, bench.participant(kind)) as seat:
        await seat.turn("regret")
        await seat.room.delete("regret")
        await seat.turn("two")
    assert "said regret" not in bench.request.text
    for directory in bench.state.glob(f"{kind}-*"):
        assert holding(directory, "said regret") == []


@pytest.mark.slow
async def test_the_real_program_leaves_no_litter(bench, kind):
    def count():
        return sum(len(files_under(path)) for path in (*bench.state.glob(f"{kind}-*"), bench.home))

    async with seated(bench, bench.participant(kind)) as seat:
        await seat.turn("first")
        before = count()
        for number in range(2):
            await seat.turn(f"accepted {number}")
            bench.provider.will(Hang)
            await seat.hear(f"cancelled {number}")
            await until(lambda: not bench.provider.script)
            seat.room.cancel()
            await seat.outcome()
        assert count() == before
