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
