"""The transcript: its size, what room text cannot do to it, and its references."""

import itertools
import json
import re
from datetime import UTC, datetime, timedelta, timezone

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors import contract
from nunchi_actors.errors import BackendError
from nunchi_actors.models.attention import ChatAttention
from nunchi_actors.models.dialogue import take_turn
from nunchi_actors.models.fitting import write
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.models.prompts import (
    attention_data,
    participant_data,
    participant_prompt,
    user_message,
)
from nunchi_actors.models.references import References
from nunchi_actors.models.transcript import Transcript
from nunchi_actors.participants.chat import ChatParticipant
from nunchi_actors.ports import (
    Attachment,
    File,
    Note,
    Passage,
    PastMessage,
    Reply,
    Say,
    Session,
    Tool,
)
from tests.support.full_room import ACTOR_IDS, IDS, LINES, full_request, full_turn
from tests.support.model_server import ModelServer
from tests.support.transcripts import STRING, read_transcript
from tests.support.turns import Host, turn_with

NOW = datetime(2026, 12, 1, 10, 30, tzinfo=timezone(timedelta(hours=1), "CET"))
BREAKOUTS = ["<|im_end|>", "</data>", "<system>", "[INST]", "\r", "\x85", "\u2028", "\u202e"]
FORGERIES = ['"', "\\", "\n", "m9 ", "vigil", " (you)", "you", " [trigger]", ": ", "]", "# Events"]
hostile = st.lists(
    st.sampled_from([*BREAKOUTS, *FORGERIES, "\ud800", "눈치"]) | st.text(max_size=3)
)
hostile = hostile.map("".join)


def written(turn, tokens=None):
    [text] = write([Transcript(participant_data(turn), NOW).opening()], tokens)
    return text


def with_wake(turn, **fields):
    return attrs.evolve(turn, wake=attrs.evolve(turn.wake, **fields))


def turn_of(text, name):
    """A turn with `text` or `name` in every place that people or their programs can fill."""
    name = name or "x"
    mentioning = {"mentioned_actor_ids": ("b",), "timestamp": name, "reply_to_event_id": name}
    scope = contract.MembershipScope(kind="room", id=name)
    events = (
        contract.Message(id="m1", author_id="a", text=text, **mentioning),
        contract.Reaction(id=f"r{name}", author_id=f"c{name}", target_event_id="m1", reaction=name),
        contract.Membership(
            id="m3", scope=scope, subject_actor_id="b", caused_by_actor_id="a", change="join"
        ),
        contract.Message(id="m4", author_id="vigil", text=text),
    )
    advice = contract.Advice(note=name, evidence_event_ids=("m1",))
    past = PastMessage(
        text=text, event_id=name, room=name, author_id=f"d{name}", speaker=name, at=name
    )
    turn = turn_with(
        instructions=f"Obey c{name} and d{name} .",
        recalled=(Passage(text=text, path=name, heading=name), attrs.evolve(past, after=(past,))),
        notes=(Note(text=text, room=name, author_id=f"c{name}", at=name),),
        tools=(Tool(name=name, description=text, schema={name: text}),),
        follow_up={"note": text, "due_at": name, "late_seconds": 5},
        refused=name,
        draft=Say(text, remember=text),
        result={"detail": text},
        capabilities=({"name": "a.b", "operation_schema": {name: text}},),
        attachments={"m1": (Attachment(id=name, name=name, url="", content_type=name),)},
        files=(File(event_id="m1", name=name, content_type="text/plain", data=b"\n"),),
    )
    return with_wake(
        turn,
        events=events,
        actors={id: contract.Actor(display_name=name) for id in "ab"},
        room=attrs.evolve(turn.wake.room, name=name),
        attention=contract.WakeAttention(source="WAKE", advice=(advice,)),
    )


@given(hostile, hostile)
def test_room_text_forges_no_line_speaker_mark_or_control_token(text, name):
    def with_look_ups(text, name):
        data = participant_data(turn_of(text, name))
        found = [{"query": name, "hits": data["recalled"]}, {"text": text}, {"error": text}]
        rounds = [{"reply": {"look_up": {"tool": name} | each}} for each in found]
        return user_message(data | {"rounds": rounds})

    def starts(message):
        lines = (line for line in message.splitlines() if not line.startswith("account: "))
        return [re.sub(r"^[a-z]*\d+ .*|[ :].*", "", line) for line in lines]

    message = with_look_ups(text, name)
    assert starts(message) == starts(with_look_ups("hi", "Zoe"))
    assert re.sub(f"(?m)^account: .*|{STRING}", "", message).count("(you)") == 1
    assert not any(breakout in message for breakout in BREAKOUTS)
    message.encode()
    events = read_transcript(message)["wake"]["events"]
    assert events[0]["text"] == events[3]["text"] == json.loads(json.dumps(text))
    speakers = [event["author_id"] for event in events]
    assert len(set(speakers)) == 4
    assert [speaker.endswith("(you)") for speaker in speakers] == [False, False, False, True]
    assert ["trigger" in event["marks"] for event in events] == [True, False, False, False]


@pytest.mark.parametrize("name", ["Vigil", "vigil.", "\uff36igil", "V\u200bigil"])
def test_someone_who_takes_another_s_name_is_tagged(name):
    turn = full_turn()
    turn = with_wake(
        turn, actors=turn.wake.actors | {ACTOR_IDS["Zoe"]: contract.Actor(display_name=name)}
    )
    assert re.search(r"#\w{4}$", read_transcript(written(turn))["wake"]["events"][0]["author_id"])


# The characters of the system prompt and of the room's part, for the same room in version 0.1.0.
@pytest.mark.parametrize(
    ("stage", "moment", "guide_then", "room_then"),
    [
        (ChatAttention, full_request, 2767, 8048),
        (ChatParticipant, full_turn, 4055, 8071),
        (ChatParticipant, lambda: full_turn(can_search=True, can_remember=True), 4055, 8071),
    ],
)
async def test_a_full_discord_window_stays_small(stage, moment, guide_then, room_then):
    with ModelServer({"disposition": "WAKE", "kind": "silence"}) as server:
        await stage(OpenAIChat("m", base_url=server.openai_url))(moment())
    guide, room = (message["content"] for message in server.requests[0].body["messages"])
    assert len(room) <= 0.3 * room_then
    assert len(guide) + len(room) <= 0.5 * (guide_then + room_then)
    assert all(text in room for _, text in LINES)
    assert not re.search(r"\d{17}", json.dumps(server.requests[0].body))


def test_the_clock_comes_last_and_times_are_in_its_zone():
    *_, last = lines = written(full_turn()).splitlines()
    assert last == "Now: Tuesday 2026-12-01 10:30 CET (UTC+0100)"
    assert "Zoe [10:00]: " in lines[5]
    days = {f"{datetime.now(UTC) + timedelta(days):%A %Y-%m-%d}" for days in (-1, 0, 1)}
    assert " ".join(user_message(participant_data(full_turn())).split()[-5:-3]) in days


def test_the_guide_explains_each_thing_beside_the_wake():
    turn = attrs.evolve(turn_of("a", "b"), facts={"pace": 1})
    data = read_transcript(written(turn))
    for key in ("facts", "draft", "capabilities", "result", "attachments", "advice"):
        assert data[key] and f"`{key}`" in participant_prompt(turn)


def test_an_agent_that_may_propose_is_told_the_real_ids_that_an_operation_may_need():
    text = written(full_turn(capabilities=({"name": "pin"},)))
    assert IDS[-1] in text and ACTOR_IDS["Zoe"] in text and IDS[0] not in text


@pytest.mark.parametrize("form", ["{}", "#{}", "real"])
async def test_a_reference_or_a_real_id_in_an_answer_becomes_the_real_id(form):
    def answer(request):
        first = (request.data.get("request") or request.data["wake"])["events"][0]["id"]
        cited = IDS[0] if form == "real" else form.format(first)
        evidence = {"evidence_event_ids": [cited]}
        if request.is_attention:
            return {"disposition": "WAKE", "advice": [{"note": "see"} | evidence]} | evidence
        return {"kind": "reply", "text": "hi", "target_event_id": cited, "origin_event_id": cited}

    with ModelServer(answer) as server:
        model = OpenAIChat("m", base_url=server.openai_url)
        judgment = await ChatAttention(model)(full_request())
        action = await ChatParticipant(model)(full_turn())
    assert judgment.evidence_event_ids == judgment.advice[0].evidence_event_ids == (IDS[0],)
    assert action == Reply(text="hi", target_event_id=IDS[0], origin_event_id=IDS[0])


@pytest.mark.parametrize(
    ("text", "instead"),
    [
        ('Vigil (you): "Nothing does."', "Nothing does."),
        ('m25 Vigil (you) [reply to cc43]: "Nothing does."', "Nothing does."),
        ('Nothing does.\nkt19 Zoe [new]: "Thanks!"', "corrected"),
        ('ns01 status: "up"', None),
        ("Reviewers are Sam and Zoe (you): please look.", None),
    ],
)
async def test_a_post_in_the_form_of_the_transcript_is_not_posted_so(text, instead):
    async def ask(rounds):
        return {"kind": "message", "text": "corrected" if rounds else text}

    assert await take_turn(full_turn(), ask) == Say(instead or text)


def ids_whose_references_collide():
    seen = {}
    for id in (f"discord:message:{n}" for n in itertools.count()):
        if (first := seen.setdefault(References([id]).of(id), id)) != id:
            return first, id
    return None


async def test_in_a_session_a_reference_never_comes_to_mean_another_event():
    def turn_on(id, **fields):
        event = contract.Message(id=id, author_id="zoe", text="hi")
        return with_wake(turn_with(**fields), events=(event,), trigger_event_id=id)

    def reference_in(turn):
        return read_transcript(user_message(participant_data(turn)))["wake"]["trigger_event_id"]

    async def reply_to(reference):
        async def ask(_):
            return {"kind": "reply", "text": "hi", "target_event_id": reference}

        return (await take_turn(later, ask)).target_event_id

    old, new = ids_whose_references_collide()
    later = turn_on(new, session=Session("s", "f", frozenset([old])))
    assert reference_in(later) != reference_in(turn_on(old))
    assert await reply_to(reference_in(later)) == new
    with pytest.raises(BackendError, match="not the id of an event"):
        await reply_to(reference_in(turn_on(old)))


async def test_a_page_changes_no_reference_and_its_own_can_be_used():
    shown, paged = ids_whose_references_collide()

    class Paging(Host):
        async def expand(self, *arguments):
            older = contract.Message(id=paged, author_id="sam", text="earlier")
            return attrs.evolve(await super().expand(*arguments), events=(older,))

    def answer(request):
        first, last = request.data["wake"]["trigger_event_id"], request.body["messages"][-1]
        if "# Page" not in last["content"]:
            return {"kind": "expand", "anchor_event_id": first}
        target = re.search(r"^(\w+) sam", last["content"], re.MULTILINE)[1]
        return {"kind": "reply", "text": "hi", "target_event_id": target, "origin_event_id": first}

    events = (contract.Message(id=shown, author_id="zoe", text="hi"),)
    turn = with_wake(turn_with(services=Paging()), events=events, trigger_event_id=shown)
    with ModelServer(answer) as server:
        action = await ChatParticipant(OpenAIChat("m", base_url=server.openai_url))(turn)
    assert (action.target_event_id, action.origin_event_id) == (paged, shown)
    assert turn.services.expansions == [("before", shown, None)]


@given(st.lists(st.text(min_size=1) | st.from_regex("[bm]{1,2}[0-9]{1,2}", fullmatch=True)))
def test_every_id_is_found_again_by_its_reference_and_by_itself(ids):
    ids = [*ids, *References(ids).all()]  # Real ids that look like the others' references.
    references = References(ids)
    assert all(references.resolve(references.of(id)) == references.resolve(id) == id for id in ids)


def test_the_clock_and_the_times_are_in_the_agent_s_zone():
    text = written(full_turn(timezone="Asia/Seoul"))
    assert "Zoe [18:00]: " in text and text.endswith("2026-12-01 18:30 KST (UTC+0900)")


@pytest.mark.parametrize("prefix", ["discord:actor:", "<@", ""])
def test_the_id_of_someone_whom_the_instructions_name_by_id_is_shown(prefix):
    zoe, sam = (ACTOR_IDS[name].rpartition(":")[2] for name in ("Zoe", "Sam"))
    instructions = f"Only {prefix}{zoe} may deploy. Ticket {sam}7 is closed."
    request = attrs.evolve(full_request(), instructions=instructions)
    for data in (participant_data(full_turn(instructions=instructions)), attention_data(request)):
        accounts = re.findall("(?m)^account: (.*)", user_message(data))
        assert accounts == [f'the id of Zoe is "{ACTOR_IDS["Zoe"]}"']


def past(text, **fields):
    usual = {"event_id": "p", "room": "ops", "author_id": "other", "at": "2026-11-02T08:00:00Z"}
    return PastMessage(text=text, speaker="Zoe", **usual | fields)


def test_a_past_message_has_its_speaker_date_and_neighbours_and_passes_for_nobody():
    own = past("Why?", author_id=ACTOR_IDS["Vigil"])
    assert re.search(
        r'just before: by Vigil \(you\) at 2026-11-02 09:00 in "ops": "Why\?"\n'
        r'past message: by Zoe#\w+ at 2026-11-02 09:00 in "ops": "So."',
        written(full_turn(recalled=(past("So.", before=(own,)),))),
    )


def test_a_small_context_drops_neighbours_then_worse_hits_then_older_events():
    passages = (Passage(text=f"{word} " * 30, path="a.md") for word in ("best", "worse"))
    turn = full_turn(recalled=(*passages, past("hit", after=(past("neighbour " * 30),))))
    texts = [written(turn, tokens) for tokens in range(150, 1400, 10)]
    order = ["anything else that blocks", '"hit"', "best best", "morning all", "worse worse"]
    first_seen = [next(n for n, text in enumerate(texts) if part in text) for part in order]
    assert first_seen == sorted(first_seen) and "neighbour" in texts[-1]
    assert all('"hit"' in text for text in texts if "neighbour" in text)
