"""What counts as a call of a name, for the matcher and for the gate that uses it."""

import unicodedata

import pytest
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.contract import Actor
from nunchi_actors.models.local import LocalGate
from nunchi_actors.rules.names import is_named, is_spoken_to

from .rooms import BUSY, chance, decide, request, say


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Nova✨", "Nova, look"),
        ("🌙 Nova ⭐️", "ask nova"),
        ("Nova", "hi Nova✨"),
        ("Zoë", "zoe: look"),
        ("Zoe", "ZOË, look"),
        ("Zoë", unicodedata.normalize("NFD", "Zoë, look")),
        ("Max", "see https://example.org/max, Max"),
        ("Max", "sam/max: look"),
        ("Max", "thanks max.that worked"),
        ("Max", "Max-san, look"),
        ("chief", "@chief - look"),
        ("chief-ops", "@chief-ops look"),
        ("bot.example", "@bot.example, look"),
        ("민수", "민수야 안녕"),
    ],
    ids=ascii,
)
def test_calls(name, text):
    assert is_named((name,), text)
    assert decide([*BUSY, f"tom: {text}"], names=(name,)) == "WAKE"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Max", "https://example.org/max/docs"),
        ("Max", "see <https://max.example.org>"),
        ("Max", "it is on github.com/max/tools"),
        ("Max", "www.max.example"),
        ("Max", "it is in /home/max/notes"),
        ("Max", "write to max@example.org"),
        ("Max", "set max_tokens lower"),
        ("chief", "@chief-ops the disk is full"),
        ("chief", "@ops-chief the disk is full"),
        ("chief", "@chief.ops the disk is full"),
        ("chief", "@chief_ops the disk is full"),
        ("Vigil", "@vigil-ops the disk is full"),
        ("c++", "plain c"),
        ("미", "민"),
    ],
    ids=ascii,
)
def test_what_only_holds_the_name(name, text):
    assert not is_named((name,), text)
    lines = [*BUSY, f"tom: {text}"]
    assert chance(lines, names=(name,)) == chance(lines, names=("Unrelated",))


@pytest.mark.parametrize(
    "text",
    ["sam, look", "ok thanks sam", "sam is it down?", "look, sam", "what is it sam?", "cc @sam"],
)
def test_speaking_to(text):
    assert is_spoken_to(("Sam",), text)


@pytest.mark.parametrize(
    "text", ["sam is late", "did you ask sam?", "is sam back?", "I love sam", "sam's desk"]
)
def test_speaking_of(text):
    assert is_named(("Sam",), text) and not is_spoken_to(("Sam",), text)


def test_a_vowel_sign_goes_on_with_the_word():
    assert is_named(("राम",), "राम जी") and not is_named(("राम",), "रामायण")


@given(st.lists(st.text(max_size=4), max_size=2).map(tuple), st.text(max_size=20))
def test_whoever_is_spoken_to_is_named(names, text):
    assert is_named(names, text) or not is_spoken_to(names, text)


# In quadratic time, each of these would take hours.
HUGE = 1_000_000


@pytest.mark.parametrize(
    "piece", ["\u0301\u0316", "\u0f71\u0f72\u0f80", "a", "a.", "a-", "a@", "/a", "vigilx", " ", "?"]
)
@pytest.mark.parametrize("strict", [False, True])
def test_a_huge_text_takes_linear_time(piece, strict):
    text = "a" + piece * (HUGE // len(piece))
    assert is_named(("Vigil",), f"{text} vigil")
    asked = request([*BUSY[:3], "tom: x"])
    asked = evolve(asked, events=(*asked.events[:-1], evolve(asked.events[-1], text=text)))
    assert LocalGate(strict=strict).judge(asked).reasons


@pytest.mark.parametrize("strict", [False, True])
def test_a_crowd_of_mentions_takes_linear_time(strict):
    crowd = {f"person{n}": Actor(display_name=f"person{n}") for n in range(50_000)}
    text = " ".join(f"@{name}" for name in crowd)
    asked = request([*BUSY[:3], "tom: x"])
    line = say(f"tom: {text}", id=asked.trigger_event_id, mentioned_actor_ids=tuple(crowd))
    asked = evolve(asked, events=(*asked.events[:-1], line), actors=asked.actors | crowd)
    assert LocalGate(strict=strict).judge(asked).reasons[0].startswith("addressed to person")
