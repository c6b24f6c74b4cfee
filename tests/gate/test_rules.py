"""What the gate never suppresses. At the highest threshold, only a rule can wake the agent."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nunchi_actors.contract import Membership, MembershipScope, Reaction
from nunchi_actors.models.local import LocalGate

from .rooms import BUSY, ME, decide, request, say

NEVER = 1.0
JOIN = Membership(
    id="j", scope=MembershipScope(kind="room", id="1"), subject_actor_id="new", change="join"
)


def thumb(target, **fields):
    return Reaction(id="r", author_id="tom", target_event_id=target, reaction="👍", **fields)


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["Vigil"], "vigil, look"),
        (["Vigil"], "tom, ask @VIGIL."),
        (["Vigil"], "that was **Vigil**'s idea"),
        (["Vigil"], "_vigil_"),
        (["Vigil"], "\uff36\uff49\uff47\uff49\uff4c hi"),
        (["Vigil"], "请Vigil看看"),
        (["Vigil"], "Vigil님 안녕"),
        (["Vigil"], "x " * 5000 + "vigil"),
        (["Vigil"], "watcher: by its id"),
        (["Night Owl", "c++bot"], "and C++Bot too"),
        (["|trey|"], "|trey|: hi"),
        (["Вигил"], "привет, ВИГИЛ"),
        (["小明"], "你好小明同学"),
        (["🦉"], "hi🦉"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_name_wakes_however_it_is_written(names, text):
    assert decide([*BUSY, f"tom: {text}"], NEVER, names=tuple(names)) == "WAKE"


@pytest.mark.parametrize("text", ["priya, stay vigilant", "priya, see the discord actor list"])
def test_part_of_a_word_or_of_an_id_is_no_name(text):
    assert decide([*BUSY, f"tom: {text}"], NEVER) == "SUPPRESS"


CALLS = {
    "mention": (say("tom: ok", mentioned_actor_ids=(ME,)), "WAKE"),
    "reply": (say("tom: ok", reply_to_event_id="mine"), "WAKE"),
    "reply to what is out of sight": (say("tom: ok", reply_to_event_id="gone"), "DEFER"),
    "everyone": (say("tom: ok", mentions_room=True), "DEFER"),
    "the agent's thread": (say("tom: ok", thread_root_event_id="mine"), "DEFER"),
    "reaction": (thumb("mine"), "DEFER"),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("after", [[], BUSY[:5], [JOIN], [*BUSY[:2], JOIN]], ids=len)
def test_later_events_do_not_bury_a_call(call, after):
    event, expected = CALLS[call]
    before = [say("me: deployed", id="mine"), *BUSY[:8]]
    assert decide([*before, event, *after], NEVER, new=1 + len(after)) == expected
    assert decide([*before, event, *after, BUSY[0]], NEVER) == "SUPPRESS", "it is no longer news"


@pytest.mark.parametrize("event", ["tom: lol", thumb("m1"), JOIN])
def test_nothing_in_a_direct_room_is_suppressed(event):
    assert decide([*BUSY, event], NEVER, kind="direct") != "SUPPRESS"


@pytest.mark.parametrize(
    "lines",
    [
        ["tom: hm"],
        ["tom: one", "tom: two", "tom: three"],
        ["me: hello", "tom: priya: no"],
        [*BUSY, "tom: it broke", "me: try again", "tom: hm"],
        [*BUSY, "me: tom, try again", "tom: hm", "tom: still"],
        [*BUSY, "me: tom, try again", "tom: that is what priya did"],
        [*BUSY, "tom: it broke", "me: I think priya changed it", "tom: hm"],
    ],
    ids=range(7),
)
def test_a_one_to_one_conversation_defers(lines):
    assert decide(lines, NEVER, kind=None) == "DEFER"


def test_a_bot_alone_in_a_room_is_no_conversation():
    assert decide([f"ci: build {n} passed" for n in range(9)], bots=["ci"]) == "SUPPRESS"


QUESTIONS = [
    "is staging down?",
    "anyone know where the logs are",
    "Question: where are the logs?",
    "Hola, ¿dónde están los registros",
    "ログはどこですか",
    "日志在哪里\uff1f",
    "أين السجلات؟",
    "the details are these. " * 40 + "so what now?",
    "the details are these. " * 20 + "what now? " + "a line of the log " * 20,
    "does anyone know when priya is back?",
]


@pytest.mark.parametrize("text", QUESTIONS, ids=range(len(QUESTIONS)))
def test_an_open_question_in_a_quiet_room_defers(text):
    question, steady = f"zoe: {text}", list(range(len(BUSY)))
    assert decide(["tom: hi", "priya: hi", question], NEVER) == "DEFER"
    assert decide([*BUSY[:2] * 12, question], NEVER) == "DEFER"
    assert decide([*BUSY, question], NEVER, seconds=[*steady, 600]) == "DEFER"
    assert decide([*BUSY, question], NEVER, seconds=[*steady, 20]) == "SUPPRESS"


@pytest.mark.parametrize("text", ["why is jenkins down?", "jenkins is down, who knows why?"])
def test_a_question_about_a_bot_is_open(text):
    lines = ["jenkins: build passed", "tom: hi", f"zoe: {text}"]
    assert decide(lines, NEVER, bots=["jenkins"]) == "DEFER"


def test_the_askers_own_lines_do_not_end_a_lull():
    lines = [*BUSY, *["zoe: I am new here"] * 5, "zoe: where are the logs?"]
    assert decide(lines, NEVER, seconds=[*range(len(BUSY)), *range(600, 606)]) == "DEFER"
    assert decide(lines, NEVER, seconds=range(len(lines))) == "SUPPRESS"


@pytest.mark.parametrize(("speakers", "expected"), [(1, "DEFER"), (7, "SUPPRESS")])
def test_without_timestamps_the_pace_tells_a_quiet_room(speakers, expected):
    facts = {"pace": {"messages_in_last_5_minutes": speakers, "speakers": speakers}}
    assert decide([*BUSY, "zoe: where are the logs?"], NEVER, facts=facts) == expected


@pytest.mark.parametrize(
    "text",
    ["tom, is it down?", "tom is it down?", "is it down, tom?", "see https://example.org/?q=1"],
)
def test_other_lines_in_a_quiet_room_are_left_to_the_trees(text):
    assert decide(["tom: hi", "priya: hi", f"zoe: {text}"], NEVER) == "SUPPRESS"


@pytest.mark.parametrize("event", [JOIN, thumb("m2"), thumb("m1", operation="remove")])
def test_joins_and_other_reactions_are_suppressed(event):
    assert decide(["me: hello", *BUSY, event]) == "SUPPRESS"


def test_a_burst_longer_than_the_snapshot_defers():
    assert decide(["zoe: is it down?", *BUSY * 2], NEVER, new=37) == "DEFER"


def test_an_agent_that_chose_to_wait_is_asked_again():
    facts = {"quiet_seconds_since_you_chose_to_wait": 20}
    assert decide(BUSY, NEVER, facts=facts) == "DEFER"


@settings(max_examples=100, deadline=None)
@given(
    texts=st.lists(
        st.text(max_size=30) | st.text("@:,?! \n_a", max_size=6), min_size=1, max_size=6
    ),
    names=st.lists(st.text(max_size=5), max_size=2).map(tuple),
)
def test_any_text_and_any_name_get_a_judgment(texts, names):
    lines = [*BUSY[:5], *(f"{'ab'[n % 2]}: {text}" for n, text in enumerate(texts))]
    judgment = LocalGate().judge(request(lines, new=len(texts), names=names))
    assert judgment.disposition != "SUPPRESS" or 0.9 < judgment.confidence <= 1
    mention = say("a: x", mentioned_actor_ids=(ME,))
    assert decide([mention, *lines], NEVER, new=len(lines) + 1, names=names) == "WAKE"
