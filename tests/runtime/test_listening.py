"""A message outside the listening mode costs no model call, and stays as context."""

import pytest

import nunchi_actors as nunchi
from tests.support.rooms import ids, stages


@pytest.mark.parametrize(
    ("listen", "outcomes"),
    [
        ("addressed", ["suppressed", "sent", "suppressed"]),
        ("conversations", ["suppressed", "sent", "sent"]),
        ("all", ["sent", "sent", "sent"]),
    ],
)
@pytest.mark.parametrize("has_judge", [True, False])
async def test_each_mode_hears_what_it_should(
    autojump_clock, scene, tmp_path, listen, outcomes, has_judge
):
    policy = nunchi.AttentionPolicy(suppression_enabled=False)
    judge = scene.judge if has_judge else None
    async with scene.open(tmp_path, listen=listen, attention=judge, attention_policy=policy):
        await scene.turn("m1", "does anyone know why the build fails?", "sam")
        await scene.turn("m2", "vigil, is the deploy done?")
        await scene.turn("m3", "and the migration?")
    assert scene.outcomes == outcomes
    assert len(scene.turns) == outcomes.count("sent")
    assert len(scene.requests) == len(scene.turns) * has_judge
    assert ids(scene.turns[0].wake)[0] == "m1"
    if listen != "all":
        assert stages(tmp_path)[0] == "OA"
        assert f'listen is "{listen}"' in scene.records[0].detail
        with nunchi.open_reader(tmp_path) as reader:
            receipt = list(reader.receipts(scene.records[0].request_id))[1]
        assert receipt["body"]["classifier"] == {"name": "listen"}
