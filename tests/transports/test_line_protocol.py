import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.contract import Actor, Event, Message, Place, Reaction, dump, structure, to_json
from nunchi_actors.ports import Effect, Reply
from nunchi_actors.transports.lines import (
    BadLine,
    Delete,
    Observe,
    Stop,
    parse_line,
    post_line,
)
from nunchi_actors.transports.lines.protocol import MAX_DEPTH

HELLO = {"author": "zoe", "text": "hi"}


def parse(line):
    return parse_line(line if isinstance(line, str) else json.dumps(line), lambda: "new", {"vigil"})


def test_only_author_and_text_are_needed():
    assert parse(HELLO) == Observe(
        "main",
        Message(id="new", author_id="zoe", text="hi"),
        {"zoe": Actor(display_name="zoe", kind="human")},
    )


def test_nulls_and_unknown_keys_change_nothing():
    absent = dict.fromkeys(("room", "id", "kind", "timestamp", "reply_to", "mentions", "control"))
    assert parse(HELLO | absent | {"time": "12:18", "parents": [1]}) == parse(HELLO)


def test_numeric_ids_read_as_they_are_written():
    numeric = parse(
        '{"room": 7, "id": 1700000000.000100, "author": 123456789012345678901, "text": "",'
        ' "reply_to": 0, "mentions": [5.0, "5"]}'
    )
    assert numeric.room == "7"
    assert numeric.event == Message(
        id="1700000000.000100",
        author_id="123456789012345678901",
        text="",
        reply_to_event_id="0",
        mentioned_actor_ids=["5"],
    )


def test_a_line_by_one_of_our_agents_is_not_taken_for_a_person():
    assert parse({"author": "vigil", "text": "hi"}).actors["vigil"].kind == "bot"


def test_a_v2_event_passes_as_it_is():
    reaction = Reaction(id="1", author_id="zoe", target_event_id="m1", reaction="👍")
    line = {"room": "ops", "event": dump(reaction) | {"id": 1}, "actors": {"zoe": {"kind": "bot"}}}
    assert parse(line) == Observe("ops", reaction, {"zoe": Actor(kind="bot")})


def test_controls():
    assert parse({"room": "ops", "control": "stop"}) == Stop("ops")
    assert parse({"control": "delete", "id": 4}) == Delete("main", "4")
    assert parse({"control": "edit", "id": "m1", **HELLO}).event.id == "m1"


def test_half_a_surrogate_pair_is_replaced_and_a_whole_one_kept():
    assert parse({"author": "zoe", "text": "\ud83d 👋"}).event.text == "\ufffd 👋"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hello", "not JSON"),
        ('{"author": "zoe", "text": "cut', "not JSON"),
        ([HELLO], "one JSON object"),
        ({"text": "hi"}, '"author" is missing'),
        ({"author": "zoe"}, '"text" is missing'),
        (HELLO | {"text": 5}, '"text" must be a string'),
        (HELLO | {"author": True}, '"author" must be'),
        (HELLO | {"id": "x" * 513}, '"id" must be'),
        (HELLO | {"kind": "cat"}, '"kind" must be'),
        (HELLO | {"mentions": [{}]}, '"mentions" must be'),
        ({"control": "explode"}, '"control" must be'),
        ({"event": {"type": "message", "id": "m1"}}, "lacks author_id"),
        ('{"a":' * (MAX_DEPTH + 1) + "1" + "}" * (MAX_DEPTH + 1), "nested more than"),
        ("[" * 1_000_000, "nested more than"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_names_its_cause(line, cause):
    with pytest.raises(BadLine, match=cause):
        parse(line)


def test_brackets_in_text_are_not_nesting():
    assert parse(HELLO | {"text": "[{" * 1000}).event.text == "[{" * 1000


def test_a_bad_line_keeps_its_address_for_the_audit():
    with pytest.raises(BadLine) as caught:
        parse({"room": "ops", "id": 9})
    assert (caught.value.room, caught.value.event_id) == ("ops", "9")


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-01-31T10:00:00Z",
        "2026-01-31 10:00:00",
        "2026-01-31 11:00+01:00",
        "2026/01/31 10:00",
        "31.01.2026 10:00",
        "1/31/2026 10:00 AM",
        "Sat, 31 Jan 2026 10:00:00 GMT",
        "January 31, 2026 5:00 am EST",
        "Sat Jan 31 2026 12:00:00 GMT+0200",
        "Sat Jan 31 2026 11:00:00 GMT+0100 (Central European Standard Time)",
        "Sat Jan 31 15:30:00 GMT+05:30 2026",
        "Sat, 31 Jan 2026 10:00:00 +0000 (WET)",
        "2026-01-31 5:00 am UTC-5",
        "2026-01-31 12:00 UTC +02:00",
        "Jan 31 2026 1:00 p.m. GMT+3",
        "31-JAN-2026 11am GMT+1",
        "2026-01-31 11:00:00.000 +0100 CET",
        "20260131T100000Z",
        1769853600,
        1769853600000,
        "1769853600.0",
    ],
)
def test_spellings_of_one_time(spelling):
    parsed = parse(HELLO | {"timestamp": spelling})
    assert (parsed.event.timestamp, parsed.warning) == ("2026-01-31T10:00:00Z", "")


def test_an_offset_from_another_zone_than_utc_is_unclear():
    parsed = parse(HELLO | {"timestamp": "2026-01-31 10:00 CET+1"})
    assert parsed.event.timestamp is None and "CET" in parsed.warning


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("01/02/2026 10:00", "day or its month first"),
        ("12:18", "lacks its day"),
        ("Jan 31 10:00", "lacks its day"),
        ("2026-01-31 10:00 IST", "time zone"),
        ("2026-02-31T10:00:00Z", "not a date"),
        ("yesterday", "not a date"),
        (["2026"], "not a date|lacks"),
    ],
)
def test_an_unclear_time_is_reported_and_the_message_kept(spelling, cause):
    parsed = parse(HELLO | {"timestamp": spelling})
    assert parsed.event == parse(HELLO).event
    assert any(part in parsed.warning for part in cause.split("|"))


KEYS = ["room", "id", "author", "text", "kind", "timestamp", "reply_to", "mentions", "event"]
TEXTS = st.text(st.characters(), max_size=12) | st.text("0123456789-/:. TZ+e", max_size=24)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3))
def test_any_object_gives_a_valid_event_or_a_bad_line(fields):
    try:
        event = parse(HELLO | fields).event
    except BadLine:
        return
    assert structure(json.loads(to_json(dump(event)).encode()), Event) == event


@given(st.text(st.characters() | st.sampled_from("\n\r\x1b\x85\x9b\u2028")))
def test_a_post_is_one_line_that_reads_back_exactly(text):
    effect = Effect(
        id="e1",
        agent_id="vigil",
        room=Place(platform="stdio", id="ops", continuity_scope_id="s"),
        action=Reply(text=text, target_event_id="m0", origin_event_id="m1"),
        deadline=0,
    )
    [line] = post_line(effect).splitlines()
    assert json.loads(line.encode()) == {
        "room": "ops",
        "agent": "vigil",
        "id": "post-e1",
        "kind": "reply",
        "origin_event_id": "m1",
        "target_event_id": "m0",
        "text": json.loads(json.dumps(text)),
    }
