"""Proposals that wait for a person."""

import pytest
import trio
import trio.testing

import nunchi_actors as nunchi
from nunchi_actors.contract import timestamp_of
from nunchi_actors.runtime import approvals as desk
from tests.privileged.bench import WRITE, proposal, rule, steps
from tests.support.rooms import stages

WRITTEN = {"notes/a.md": b"hello\n"}
ASKED = ["request", "approval-required", "approval_challenge"]


async def test_an_approval_has_exactly_the_effect_that_was_shown(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        assert bench.files == {}
        assert (approval.capability, approval.requester_id) == (WRITE, "zoe")
        assert approval.origin.text == "please write it down"
        assert approval.operation == {"path": "notes/a.md", "content": "hello\n"}
        approval.operation["content"] = "changed by whoever showed it"
        ruling = await bench.runtime.approve(approval.id, approver_id="ada")
        assert bench.runtime.approvals() == ()
    assert (ruling.outcome, bench.files, stages(bench.state)[0]) == ("sent", WRITTEN, "OAHT")
    records = bench.authorization()
    assert steps(records) == [*ASKED, "approval_completion", "policy-allow"]
    assert records[3]["authenticated_approver_id"] == "ada"


@pytest.mark.parametrize("status", ["sent", "failed"])
async def test_the_agent_gets_one_turn_to_report_the_result(bench, status, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        await bench.turn("m2", "meanwhile")
        if status == "failed":
            (bench.root / "notes").write_text("in the way")
        bench.will(nunchi.Say(text="done"))
        await bench.runtime.approve(approval.id)
        await bench.room.wait_idle()
        await trio.sleep(3600)
    [_, _, report] = bench.turns
    assert (report.result["status"], report.result["capability"]) == (status, WRITE)
    assert report.wake.trigger_event_id == "m1"
    assert report.wake.attention.source == "PREATTENTION_BYPASS"
    assert (len(bench.requests), [post.text for post in bench.sent]) == (2, ["done"])


async def test_an_agent_that_always_proposes_does_not_loop(bench, autojump_clock):
    bench.action = proposal()
    async with bench.running():
        await bench.turn("m1")
        await bench.runtime.approve(bench.runtime.approvals()[0].id)
        await bench.room.wait_idle()
        assert bench.runtime.approvals() == ()
    assert bench.journalled_outcomes() == ["sent", "denied"]


async def test_a_denial_ends_the_proposal_and_puts_nothing_in_the_room(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        assert (await bench.runtime.deny(approval.id)).outcome == "denied"
        assert (await bench.runtime.approve(approval.id)).outcome == "refused"
        await bench.room.wait_idle()
    assert (bench.files, bench.sent, bench.journalled_outcomes()) == ({}, [], ["denied"])


@pytest.mark.parametrize("impostor", ["zoe", "vigil", "Ada", ""])
async def test_an_impostor_can_neither_approve_nor_deny(bench, impostor, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        for answer in (bench.runtime.approve, bench.runtime.deny):
            assert (await answer(approval.id, approver_id=impostor)).outcome == "refused"
        assert (bench.files, bench.runtime.approvals()) == ({}, (approval,))
        assert (await bench.runtime.approve(approval.id)).outcome == "sent"
    assert len(bench.audits("approval-refused")) == 2


async def test_the_local_operator_must_be_listed_too(bench, autojump_clock):
    bench.allow(rule(), approver_ids=["ada"])
    async with bench.running():
        approval = await bench.waiting("m1")
        assert (await bench.runtime.approve(approval.id)).outcome == "refused"
    assert (bench.files, steps(bench.authorization())) == ({}, ASKED)


async def test_nothing_said_or_reacted_in_the_room_approves(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        await bench.turn("m2", f"approve {approval.id}", author="ada")
        await bench.turn("m3", f"/approve {approval.id}", author="local:operator")
        await bench.room.observe(
            nunchi.Reaction(
                id="r1", author_id="ada", target_event_id="m1", reaction="✅", operation="add"
            )
        )
        await bench.room.wait_idle()
        assert (bench.files, bench.runtime.approvals()) == ({}, (approval,))


async def test_answers_at_once_and_a_later_one_make_one_effect(bench, autojump_clock):
    rulings = []

    async def click(approver_id):
        rulings.append((await bench.runtime.approve(approval.id, approver_id=approver_id)).outcome)

    async with bench.running():
        approval = await bench.waiting("m1")
        async with trio.open_nursery() as nursery:
            for approver_id in ("ada", "ada", "local:operator"):
                nursery.start_soon(click, approver_id)
        (bench.root / "notes/a.md").unlink()
        await click("ada")
    assert (sorted(rulings), bench.files) == (["refused"] * 3 + ["sent"], {})
    assert len(bench.audits("approval-refused")) == 3


async def test_twin_proposals_approved_at_once_make_one_effect(bench, autojump_clock):
    async with bench.running():
        twins = [await bench.waiting("m1"), await bench.waiting("m2", proposal("m1"))]
        async with trio.open_nursery() as nursery:
            for twin in twins:
                nursery.start_soon(bench.runtime.approve, twin.id)
    assert sorted(bench.journalled_outcomes()[:2]) == ["denied", "sent"]
    assert "replay" in steps(bench.authorization())


async def test_an_approval_covers_no_other_operation(bench, autojump_clock):
    async with bench.running():
        first = await bench.waiting("m1")
        changed = await bench.waiting("m2", proposal("m1", content="something else"))
        await bench.runtime.approve(first.id)
        assert (bench.files, bench.runtime.approvals()) == (WRITTEN, (changed,))
        assert changed.digest != first.digest


async def test_a_proposal_expires_and_the_room_works_meanwhile(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        await trio.sleep(299)
        assert (await bench.ask("m2", nunchi.Say(text="still here"))).outcome == "sent"
        assert bench.runtime.approvals() == (approval,)
        await trio.sleep(2)
        ruling = await bench.runtime.approve(approval.id)
    assert (ruling.outcome, bench.files) == ("refused", {})
    assert "expired" in ruling.detail
    assert bench.journalled_outcomes() == ["timed-out", "sent"]


async def test_an_answer_does_not_beat_an_expiry_that_is_not_yet_delivered(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        autojump_clock.jump(300)
        ruling = await bench.runtime.approve(approval.id)
    assert ("expired" in ruling.detail, bench.files) == (True, {})
    assert len(bench.audits("approval-refused")) == 1


@pytest.mark.parametrize(
    ("change", "outcome", "last_step"),
    [
        (lambda bench: bench.allow(rule(revoked=True)), "denied", "revoked"),
        (lambda bench: bench.allow(), "denied", "unauthorized"),
        (lambda bench: bench.allow(rule(), revision="2"), "refused", "approval_challenge"),
        (lambda bench: bench.allow(rule(), approver_ids=["sam"]), "refused", "approval_challenge"),
        (lambda bench: bench.policy_path.unlink(), "refused", "approval_challenge"),
    ],
)
async def test_an_approval_is_followed_by_a_fresh_check(
    bench, change, outcome, last_step, autojump_clock
):
    async with bench.running():
        approval = await bench.waiting("m1")
        change(bench)
        assert (await bench.runtime.approve(approval.id)).outcome == outcome
    assert (bench.files, steps(bench.authorization())[-1]) == ({}, last_step)
    assert len(bench.audits("approval-refused")) == (outcome == "refused")


async def test_a_rule_that_expires_during_the_wait_denies(bench, autojump_clock):
    async with bench.running():
        await bench.turn("m0")
        bench.allow(rule(expires_at=timestamp_of(bench.last.started_at + 60)))
        approval = await bench.waiting("m1")
        await trio.sleep(61)
        await bench.runtime.approve(approval.id)
    assert (bench.files, steps(bench.authorization())[-1]) == ({}, "expired")


async def test_waiting_proposals_are_bounded(bench, autojump_clock):
    async with bench.running(max_waiting=2):
        first, _ = await bench.waiting("m1"), await bench.waiting("m2")
        assert "too many" in (await bench.ask("m3")).detail
        await bench.runtime.deny(first.id)
        await bench.waiting("m4")


async def test_rooms_that_propose_at_once_keep_to_the_bound_of_the_process(
    bench, monkeypatch, autojump_clock
):
    monkeypatch.setattr(desk, "MAX_WAITING", 2)
    names = ["a", "b", "c", "d"]
    bench.allow(*(rule(room_id=name) for name in names))
    bench.action = proposal()
    async with bench.running():
        for name in names:
            room = await bench.runtime.join(bench.agent, room=name, send=bench.send)
            await room.observe(nunchi.Message(id="m1", author_id="zoe", text="write it down"))
        await bench.runtime.wait_idle()
        assert len(bench.runtime.approvals()) == 2
        assert ["too many" in r.detail for r in bench.records if r.outcome == "denied"] == [
            True
        ] * 2


async def test_each_of_several_results_is_reported(bench, autojump_clock):
    async with bench.running():
        waiting = [await bench.waiting(id, proposal(id, f"notes/{id}")) for id in ("m1", "m2")]
        reached, release = bench.hold("speak")
        await bench.say("m3")
        await reached.wait()
        for approval in waiting:
            await bench.runtime.approve(approval.id)
        release.set()
        await bench.room.wait_idle()
    assert [turn.result["origin_event_id"] for turn in bench.turns if turn.result] == ["m1", "m2"]


@pytest.mark.parametrize("end", ["cancel", "pause", "leave", "delete", "gap"])
async def test_a_proposal_ends_with_the_work_around_it(bench, end, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        match end:
            case "cancel":
                bench.room.cancel()
            case "gap":
                bench.room.gap("the connection dropped")
            case "pause":
                await bench.runtime.pause()
            case "leave":
                await bench.room.leave()
            case "delete":
                await bench.room.delete("m1")
        assert (await bench.runtime.approve(approval.id)).outcome in ("refused", "cancelled")
        assert bench.runtime.approvals() == ()
    assert (bench.files, steps(bench.authorization())) == ({}, ASKED)


async def test_a_cancelled_proposal_is_no_longer_listed(bench, autojump_clock):
    async with bench.running():
        await bench.waiting("m1")
        bench.room.cancel()
        await trio.testing.wait_all_tasks_blocked()
        assert (bench.runtime.approvals(), bench.last.outcome) == ((), "cancelled")


async def test_a_waiting_proposal_keeps_its_room_awake(bench, autojump_clock):
    async with bench.running(approval_seconds=3000):
        approval = await bench.waiting("m1")
        await trio.sleep(2999)
        assert (await bench.runtime.approve(approval.id)).outcome == "sent"


async def test_the_result_is_reported_after_a_flood(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
        for number in range(bench.agent.limits.retention_events):
            await bench.say(f"n{number}")
        await bench.room.wait_idle()
        assert (await bench.runtime.approve(approval.id)).outcome == "sent"
        await bench.room.wait_idle()
    assert bench.turns[-1].result["status"] == "sent"


async def test_a_proposal_does_not_survive_a_restart(bench, autojump_clock):
    async with bench.running():
        approval = await bench.waiting("m1")
    async with bench.running():
        assert bench.runtime.approvals() == ()
        assert (await bench.runtime.approve(approval.id)).outcome == "refused"
    assert (bench.files, steps(bench.authorization())) == ({}, ASKED)
    assert len(bench.audits("approval-refused")) == 1


async def test_a_transport_is_asked_for_as_long_as_the_proposal_waits(bench, autojump_clock):
    asking = []

    class Outlet(nunchi.Outlet):
        async def ask_approvers(self, approval):
            asking.append(approval)
            try:
                await trio.sleep_forever()
            finally:
                asking.remove(approval)

    async with bench.running(send=Outlet()):
        approval = await bench.waiting("m1")
        await trio.testing.wait_all_tasks_blocked()
        assert asking == [approval]
        await bench.runtime.deny(approval.id)
        assert asking == []
