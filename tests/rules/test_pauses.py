"""The orders that are kept decide exactly as all that were ever given would."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.rules.pauses import PauseRule, is_paused, with_rule

AGENTS, ROOMS = ("a", "b"), ("x", "y")
orders = st.builds(
    PauseRule, st.sampled_from((None, *AGENTS)), st.sampled_from((None, *ROOMS)), st.booleans()
)


@given(st.lists(orders, max_size=8))
def test_only_orders_that_change_nothing_are_forgotten(given_orders):
    kept = ()
    for order in given_orders:
        kept = with_rule(kept, order)
    for agent, room in itertools.product((*AGENTS, "c"), (*ROOMS, "z")):
        assert is_paused(kept, agent, room) == is_paused(tuple(given_orders), agent, room)


def test_rooms_that_were_paused_and_resumed_leave_nothing_behind():
    kept = standing = (PauseRule("a", "quiet", True),)
    for room, paused in itertools.product("xyz", (True, False)):
        kept = with_rule(kept, PauseRule("a", room, paused))
    assert kept == standing


LAYOUT = {"s": (), "c": ("s",), "d": ("s",), "t": ("c", "s"), "u": ("c", "s")}


@given(st.lists(st.tuples(st.sampled_from((None, *LAYOUT)), st.booleans(), st.booleans())))
def test_the_same_holds_for_nested_rooms_whether_or_not_their_places_are_known(steps):
    kept, rules = (), tuple(PauseRule("a", room, paused) for room, paused, _ in steps)
    for rule, (_, _, is_known) in zip(rules, steps, strict=True):
        kept = with_rule(kept, rule, LAYOUT if is_known else {})
    for room, within in LAYOUT.items():
        assert is_paused(kept, "a", room, within) == is_paused(rules, "a", room, within)
