"""From an event to its receipts."""

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors import contract
from tests.support.rooms import ids, stages

SUPPRESS = nunchi.Judgment(disposition="SUPPRESS", confidence=0.95)
NARROW = nunchi.Judgment(disposition="SUPPRESS", confidence=0.52)
NO_WAKE = {"attention_policy": nunchi.AttentionPolicy(error_action="NO_WAKE")}
SAY = nunchi.Say(text="hello")
WAKE = nunchi.Judgment(disposition="WAKE")


async def hang(_):
    await trio.sleep_forever()


@pytest.mark.parametrize(
    ("judgment", "action", "settings", "source", "outcome", "receipts"),
    [
        (SUPPRESS, SAY, {}, None, "suppressed", "OA"),
        (WAKE, SAY, {}, "WAKE", "sent", "OAHT"),
        (WAKE, None, {}, "WAKE", "silent", "OAH"),
        (nunchi.Judgment(disposition="DEFER"), SAY, {}, "DEFER", "sent", "OAHT"),
        (NARROW, SAY, {}, "DEFER", "sent", "OAHT"),
        (None, SAY, {"attention": None}, "PREATTENTION_BYPASS", "sent", "OAHT"),
        (OSError("down"), SAY, {}, "ERROR_FALLBACK", "sent", "OAHT"),
        (hang, SAY, {}, "ERROR_FALLBACK", "sent", "OAHT"),
        ("SUPPRESS", SAY, {}, "ERROR_FALLBACK", "sent", "OAHT"),
        (OSError("down"), SAY, NO_WAKE, None, "error", "OA"),
        (WAKE, OSError("down"), {}, "WAKE", "error", "OAH"),
        (WAKE, hang, {}, "WAKE", "timed-out", "OAH"),
        (WAKE, "prose", {}, "WAKE", "error", "OAH"),
        (WAKE, nunchi.Say(text="x", origin_event_id="unseen"), {}, "WAKE", "error", "OAH"),
        (WAKE, nunchi.Say(text="NO_REPLY"), {}, "WAKE", "silent", "OAH"),
    ],
)
async def test_scenarios(
    autojump_clock, scene, tmp_path, judgment, action, settings, source, outcome, receipts
):
    scene.judgment, scene.action = judgment, action
    async with scene.open(tmp_path, **settings):
        await scene.turn("m1")
        assert scene.runtime.statistics().rooms[0].restarts == 0
    assert [turn.wake.attention.source for turn in scene.turns] == [source] * bool(source)
    assert (scene.outcomes, stages(tmp_path)) == ([outcome], [receipts])
    assert [action.origin_event_id for action in scene.sent] == ["m1"] * (outcome == "sent")


async def test_the_agent_gets_a_fresh_snapshot_and_grounded_advice(autojump_clock, scene, tmp_path):
    grounded = nunchi.Advice(note="zoe asks", evidence_event_ids=("m1",))
    invented = nunchi.Advice(note="sam asks", evidence_event_ids=("m9",))
    scene.judgment = nunchi.Judgment(disposition="WAKE", advice=[grounded, invented])
    async with scene.open(tmp_path):
        reached, release = scene.hold("judge")
        await scene.say("m1")
        await reached.wait()
        await scene.say("m2")
        release.set()
        await scene.room.wait_idle()
    assert (ids(scene.requests[0]), ids(scene.turns[0].wake)) == (["m1"], ["m1", "m2"])
    assert scene.turns[0].wake.attention.advice == (grounded,)


async def test_three_expansions_page_back_and_widen_what_may_be_cited(
    autojump_clock, scene, tmp_path
):
    pages = []

    async def digs(turn):
        pages.extend([await turn.expand("before", max_events=2) for _ in range(3)])
        with pytest.raises(nunchi.TurnError, match="3 times"):
            await turn.expand()
        return nunchi.Reply(text="that one", target_event_id="m2")

    scene.action = digs
    async with scene.open(tmp_path, limits=nunchi.Limits(snapshot_events=2)):
        for n in range(9):
            old = nunchi.Message(id=f"m{n}", author_id="zoe", text="old")
            await scene.room.observe(old, context_only=True)
        await scene.turn("m9")
        with pytest.raises(nunchi.TurnError, match="ended"):
            await scene.turns[0].expand()
    assert [ids(page) for page in pages] == [["m6", "m7"], ["m4", "m5"], ["m2", "m3"]]
    contract.check(
        [{"schema": "attention-request", "document": contract.dump(scene.requests[0])}]
        + [{"schema": "context-continuation", "document": contract.dump(p)} for p in pages]
    )
    with nunchi.open_reader(tmp_path) as reader:
        host = list(reader.receipts())[2]["body"]
    assert (scene.outcomes, host["expansion_calls"], host["packet_event_count"]) == (["sent"], 3, 8)


async def test_a_proposal_without_a_policy_is_denied_and_recorded(autojump_clock, scene, tmp_path):
    resource = nunchi.Resource(kind="workspace-file", id="a.md")
    scene.action = nunchi.Propose(
        origin_event_id="m1", capability="workspace.file.write", resource=resource, operation={}
    )
    async with scene.open(tmp_path):
        await scene.turn("m1")
    assert (scene.sent, scene.outcomes, stages(tmp_path)) == ([], ["denied"], ["OAH"])
    with nunchi.open_reader(tmp_path) as reader:
        assert [record.get("reason") for record in reader.authorization()] == [None, "unauthorized"]
        assert [(n.kind, n.detail) for n in reader.explain("m1").turns[0].notes] == [
            ("proposal", "{}")
        ]


@pytest.mark.parametrize("echo", ["never", "during the send", "afterwards"])
async def test_the_agent_sees_each_of_its_posts_once(autojump_clock, scene, tmp_path, echo):
    async def send(action):
        if echo == "during the send":
            await scene.say(f"own{len(scene.records)}", "hello", "vigil")
        return nunchi.Delivery(status="sent")

    async with scene.open(tmp_path, send=send):
        for n in range(3):
            await scene.turn(f"m{n}")
            if echo == "afterwards":
                await scene.turn(f"own{n}", "hello", "vigil")
    async with scene.open(tmp_path, send=send):
        await scene.turn("m3")
    assert [event.author_id for event in scene.requests[-1].events] == [
        *["zoe", "vigil"] * 3,
        "zoe",
    ]
