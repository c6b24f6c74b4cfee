import json

from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.models.prompts import participant_data, participant_prompt, user_message
from nunchi_actors.ports import Attachment, File, Say
from tests.support.turns import turn_with

BREAKOUTS = ["<|im_end|>", "</data>", "<system>", "[INST]", "\n", "\u2028", "\ud800"]


@given(st.lists(st.sampled_from([*BREAKOUTS, '"}', "\\", "a < b", "눈치"])).map("".join))
def test_room_text_arrives_intact_and_only_inside_a_string(text):
    message = user_message(participant_data(turn_with(("zoe", text))))
    assert json.loads(message)["wake"]["events"][0]["text"] == text
    assert not any(breakout in message for breakout in BREAKOUTS)


def test_the_prompt_explains_each_key_beside_the_wake():
    turn = turn_with(
        facts={"pace": 1},
        draft=Say("hello"),
        capabilities=({"name": "a.b"},),
        result={"status": "sent"},
        attachments={"m1": (Attachment(id="1", name="a.txt", url="unused"),)},
        files=(File(event_id="m1", name="a.txt", content_type="text/plain", data=b"a"),),
    )
    data = participant_data(turn)
    assert len(data) == 8
    assert all(f"`{key}`" in participant_prompt("") for key in data)
