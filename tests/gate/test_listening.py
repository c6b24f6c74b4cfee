"""Which new events each listening mode lets through to attention."""

import pytest

from nunchi_actors.contract import Reaction
from nunchi_actors.rules.listening import EXCHANGE_MESSAGES, EXCHANGE_SECONDS, outside_mode

from .rooms import BUSY, ME, request, say

HELPED = [*BUSY[:4], "zoe: vigil, the backup hangs", say("me: Restart it.", id="mine")]


def modes(lines, **options):
    """The narrowest mode that lets the news through."""
    asked = request(lines, **options)
    inside = [
        mode
        for mode in ("addressed", "conversations", "all")
        if outside_mode(mode, asked, asked.new_event_ids) is None
    ]
    assert inside == ["addressed", "conversations", "all"][-len(inside) :], "each holds the last"
    return inside[0]


def in_thread(line, root="root"):
    return say(line, thread_root_event_id=root)


@pytest.mark.parametrize(
    "line",
    [
        "tom: ask Vigil",
        say("tom: look", mentioned_actor_ids=(ME,)),
        say("tom: why?", reply_to_event_id="mine"),
        say("tom: why?", reply_to_event_id="out-of-sight"),
    ],
)
def test_a_call_is_heard_in_every_mode_even_under_chatter(line):
    assert modes([*HELPED, line]) == "addressed"
    assert modes([*HELPED, line, *BUSY[:3]], new=4) == "addressed"
    assert modes([*HELPED, line, BUSY[2]]) == "all", "it is no longer news"


def test_a_direct_room_is_always_heard():
    assert modes(["tom: hm"], kind="direct") == "addressed"


@pytest.mark.parametrize(
    "lines",
    [
        [*HELPED, "zoe: it still hangs"],
        [*HELPED, *BUSY[:4], "zoe: no luck", "zoe: should I ask tom?"],
        [*BUSY, "zoe: vigil", "zoe: the backup hangs"],
        [*BUSY, "zoe: it hangs", "me: Restart it.", "zoe: how?"],
        [*BUSY, "zoe: it hangs", BUSY[0], "me: zoe, restart it.", "zoe: how?"],
        [*BUSY, "zoe: vigil, it hangs", BUSY[0], "me: Restart it.", "zoe: how?"],
        [*HELPED, Reaction(id="r", author_id="tom", target_event_id="mine", reaction="👍")],
        [in_thread("me: Restart it."), *map(in_thread, BUSY), in_thread("tom: and then?")],
        [say("me: Released.", id="root"), *BUSY, in_thread("tom: nice")],
    ],
    ids=range(9),
)
def test_follow_ups(lines):
    assert modes(lines) == "conversations"


@pytest.mark.parametrize(
    "lines",
    [
        ["zoe: does anyone know why it hangs?"],
        [*BUSY, say("tom: lunch", mentions_room=True)],
        [*BUSY, "tom: see https://example.org/vigil"],
        [*HELPED, "tom: lunch, anyone?"],
        [*HELPED, "zoe: tom, lunch?"],
        [*HELPED, "zoe: tom, lunch?", "tom: yes", "zoe: good"],
        [*HELPED, say("zoe: yes", reply_to_event_id="m1")],
        [*HELPED, say("tom: yes", reply_to_event_id="gone", mentioned_actor_ids=("priya",))],
        [*HELPED, *BUSY[:EXCHANGE_MESSAGES], "zoe: good"],
        [*BUSY, "zoe: vigil, it hangs", "tom: brb", "me: Restart it.", "tom: back"],
        [in_thread("me: Restart it."), in_thread("tom: and then?", root="another")],
    ],
    ids=range(11),
)
def test_other_talk(lines):
    assert modes(lines) == "all"


def test_an_exchange_lapses():
    times = [0] * len(HELPED)
    assert modes([*HELPED, "zoe: hm"], seconds=[*times, EXCHANGE_SECONDS]) == "conversations"
    assert modes([*HELPED, "zoe: hm"], seconds=[*times, EXCHANGE_SECONDS + 1]) == "all"


def test_the_reason_names_the_mode_and_what_is_out_of_sight_is_let_through():
    asked = request(BUSY)
    assert outside_mode("addressed", asked, ()).endswith('listen is "addressed"')
    assert outside_mode("addressed", asked, ("out-of-sight",)) is None
