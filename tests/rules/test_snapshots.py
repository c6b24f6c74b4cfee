"""Whatever arrives, a snapshot is a valid V2 document that tells the truth about itself."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from nunchi_actors import Actor, Limits, Message, Place, Reaction, contract
from nunchi_actors.rules.entries import make_entry
from nunchi_actors.rules.packing import contradicting
from nunchi_actors.rules.snapshot import newest_news, shared_fields, take_view
from nunchi_actors.rules.window import Window

SELF = contract.Identity(participant_id="vigil", actor_id="vigil", names=("Vigil",))
PLACE = Place(platform="test", id="ops", continuity_scope_id="test:ops")
people = st.sampled_from(["zoe", "sam", "émile"])
deliveries = st.tuples(
    people,
    st.text(max_size=20) | st.integers(100, 3000).map(lambda n: '"é\n' * n),
    st.lists(people | st.just("vigil"), max_size=2),
    st.none() | st.integers(0, 200_000).map(contract.timestamp_of),
    st.booleans(),
)


def view_of(events, limits, actors=None):
    window = Window(SELF, limits)
    for event in events:
        window.add(make_entry(event, actors or {}, 0)[0], is_news=True)
    return take_view(window, newest_news(window), 0)


def chatter(count, start=0):
    return [Message(id=f"m{n}", author_id="sam", text="x") for n in range(start, start + count)]


@settings(max_examples=150)
@given(st.lists(deliveries, min_size=1, max_size=20), st.integers(1, 8), st.integers(700, 5000))
def test_a_snapshot_is_valid_bounded_and_truthful(arrivals, max_events, max_bytes):
    limits = Limits(snapshot_events=max_events, snapshot_bytes=max_bytes, retention_events=12)
    window, events = Window(SELF, limits), {}
    for n, (author, text, mentions, timestamp, is_named) in enumerate(arrivals):
        event = events[f"m{n}"] = Message(
            id=f"m{n}",
            author_id=author,
            text=text,
            mentioned_actor_ids=mentions,
            timestamp=timestamp,
        )
        actors = {author: Actor(display_name=author.title(), kind="human")} if is_named else {}
        window.add(make_entry(event, actors, 0)[0], is_news=True)
    view = take_view(window, newest_news(window), 0)
    document = contract.dump(contract.AttentionRequest(**shared_fields(view, "r", SELF, PLACE)))
    request = contract.load("attention-request", document)
    counted = contract.to_json({key: document[key] for key in ("actors", "events")})
    assert view.packet.byte_count == len(counted.encode()) <= max_bytes
    positions = [list(events).index(event.id) for event in request.events]
    assert positions == sorted(positions)
    assert positions[-1] == len(events) - 1
    assert len(positions) <= max_events
    coverage = request.coverage
    is_whole = [event.text for event in request.events] == [e.text for e in events.values()]
    assert bool(coverage.truncated_by) != is_whole
    assert coverage.has_more_before == (positions[0] > 0)
    assert coverage.has_gaps == (positions[-1] - positions[0] >= len(positions))


@settings(max_examples=150)
@given(st.lists(st.none() | st.integers(0, 5), max_size=8))
def test_the_fewest_timestamps_are_left_out(times):
    def is_ordered_without(left_out):
        kept = [time for i, time in enumerate(times) if time is not None and i not in left_out]
        return kept == sorted(kept)

    left_out = contradicting(times)
    assert is_ordered_without(left_out)
    assert not left_out or not any(
        map(is_ordered_without, combinations(range(len(times)), len(left_out) - 1))
    )


def test_a_contradicting_timestamp_goes_and_its_event_stays():
    stamps = ["2026-01-01T10:00:00Z", "2001-01-01T00:00:00Z", "2026-01-01T10:01:00Z"]
    events = [Message(id=t, author_id="zoe", text="", timestamp=t) for t in stamps]
    shown = view_of(events, Limits()).packet.events
    assert [event.timestamp for event in shown] == [stamps[0], None, stamps[2]]


def test_age_counts_back_from_the_trigger():
    stamps = ["2004-11-01T10:00:00Z", "2004-11-15T10:00:00Z", "2004-11-15T10:01:00Z"]
    packet = view_of(
        [Message(id=t, author_id="z", text="", timestamp=t) for t in stamps], Limits()
    ).packet
    assert ([event.id for event in packet.events], packet.coverage.truncated_by) == (
        stamps[1:],
        ("age",),
    )


def test_an_unseen_mention_outlasts_chatter_and_even_retention():
    question = Message(id="q", author_id="zoe", text="vigil, is it safe?")
    reaction = Reaction(id="r", author_id="sam", target_event_id="m1", reaction="👍")
    view = view_of([question, *chatter(600), reaction], Limits())
    assert (view.new_event_ids[0], view.trigger_event_id, len(view.packet.events)) == ("q", "r", 24)


def test_an_oversized_message_is_clipped_and_leaves_room_for_context():
    huge = Message(id="huge", author_id="zoe", text="y" * 2_000_000)
    packet = view_of([*chatter(3), huge], Limits()).packet
    assert len(packet.events) == 4
    assert "[clipped: " in packet.events[-1].text
    assert packet.coverage.truncated_by == ("bytes",)
