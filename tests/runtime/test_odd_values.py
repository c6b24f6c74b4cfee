"""A program's odd value is refused where it enters. It crashes no actor and spoils no record."""

import datetime
import math
from pathlib import Path

import pytest
from attrs import evolve

import nunchi_actors as nunchi
from nunchi_actors.contract import Classifier

FILE = nunchi.Attachment(id="a", name="log.txt", url="http://localhost/a")
POST = nunchi.Message(id="p", author_id="vigil", text="hello")


def restarts(scene):
    return [room.restarts for room in scene.runtime.statistics().rooms]


@pytest.mark.parametrize(
    "attachments",
    [
        [evolve(FILE, name=Path("log.txt"))],
        [evolve(FILE, id=datetime.date(2026, 1, 1))],
        [evolve(FILE, size_bytes=math.nan)],
        [evolve(FILE, size_bytes=10**5000)],
        [evolve(FILE, url="x" * 4 * 1024 * 1024)],
        [{"id": "a"}],
        FILE,
    ],
    ids=["path", "date", "nan", "huge size", "huge url", "dict", "no list"],
)
async def test_a_bad_attachment_is_refused(autojump_clock, scene, tmp_path, attachments):
    async with scene.open(tmp_path):
        event = nunchi.Message(id="m1", author_id="zoe", text="hi")
        with pytest.raises(nunchi.ContractError, match="attachments"):
            await scene.room.observe(event, attachments=attachments)
        await scene.room.observe(event, attachments=[FILE])
        await scene.room.wait_idle()
        assert (scene.outcomes, restarts(scene)) == (["sent"], [0])


@pytest.mark.parametrize("events", [POST, None])
async def test_a_bad_delivery_still_gets_its_receipt(autojump_clock, scene, tmp_path, events):
    async def send(action):
        return nunchi.Delivery(status="failed", events=events)

    async with scene.open(tmp_path, send=send):
        await scene.turn("m1")
        assert (scene.outcomes, restarts(scene)) == (["unknown"], [0])
    assert "events must be" in scene.records[0].detail


@pytest.mark.parametrize(
    "classifier", [Classifier(name=math.nan), Classifier(name="x", model=Path("m")), "mine"]
)
async def test_a_bad_classifier_wakes_the_agent(autojump_clock, scene, tmp_path, classifier):
    scene.judgment = nunchi.Judgment(disposition="SUPPRESS", confidence=1, classifier=classifier)
    async with scene.open(tmp_path):
        await scene.turn("m1")
        assert (scene.outcomes, restarts(scene)) == (["sent"], [0])
    assert scene.records[0].reasons[0].startswith("malformed-output: classifier")


async def test_a_stop_that_could_match_no_room_is_an_error(autojump_clock, scene, tmp_path):
    """`join` takes the objects, so it is natural to pass them here too."""
    async with scene.open(tmp_path):
        runtime = scene.runtime
        for target in ({"agent": scene.agent}, {"room": scene.room}, {"room": 1234}):
            with pytest.raises(TypeError, match="by its id"):
                runtime.cancel(**target)
            for order in (runtime.pause, runtime.resume):
                with pytest.raises(TypeError, match="by its id"):
                    await order(**target)
        await runtime.pause(room="ops")
        assert len(runtime.statistics().pauses) == 1


async def test_a_retry_after_that_is_no_number_is_a_failure(autojump_clock, scene, tmp_path):
    scene.judgment = nunchi.BackendError("rate-limit", "later", retry_after_seconds="3")
    async with scene.open(tmp_path):
        await scene.turn("m1")
        assert (scene.outcomes, restarts(scene)) == (["sent"], [0])
    assert "later; its retry_after_seconds must be a number" in scene.records[0].reasons[0]


@pytest.mark.parametrize("tokens", [2**64, 10**5000], ids=["huge", "unprintable"])
async def test_any_count_of_tokens_can_be_recorded(autojump_clock, scene, tmp_path, tokens):
    scene.judgment = nunchi.Judgment(disposition="WAKE", usage=nunchi.Usage(tokens))
    async with scene.open(tmp_path):
        await scene.turn("m1")
        assert (scene.outcomes, restarts(scene)) == (["sent"], [0])
