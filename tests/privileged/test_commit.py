"""A privileged effect on each side of the commit point, with capabilities of an embedder's own."""

import json
from functools import partial

import pytest
import trio

import nunchi_actors as nunchi
from tests.privileged.bench import DIRECT, rule, steps
from tests.support.rooms import stages

both_paths = pytest.mark.parametrize("fields", [DIRECT, {}], ids=["direct", "approved"])


class Pager:
    """A capability whose effect a test can watch and steer."""

    def __init__(self, bench, **fields):
        self.grants, self.result, self.on_perform = [], nunchi.Delivery(status="sent"), None
        bench.allow(
            rule(capability="pager.call", resource_kind="team", resource_prefix="", **fields)
        )

    def capability(self, stage=None):
        return nunchi.Capability(
            name="pager.call",
            description="Page a team.",
            resource_kind="team",
            operation={"team": "who to page"},
            resource_id=lambda operation: operation["team"],
            stage=stage,
            perform=self._perform,
        )

    async def _perform(self, grant):
        self.grants.append(grant)
        if self.on_perform:
            await self.on_perform()
        return self.result


def page(origin):
    return nunchi.Propose(
        origin_event_id=origin,
        capability="pager.call",
        resource=nunchi.Resource(kind="team", id="infra"),
        operation={"team": "infra"},
    )


async def carry_out(bench, id):
    """Propose, and approve if that is needed."""
    await bench.ask(id, page(id))
    for approval in bench.runtime.approvals():
        await bench.runtime.approve(approval.id)
    await bench.room.wait_idle()


@both_paths
async def test_a_cancel_before_the_commit_point_has_no_effect(
    bench, storage, fields, autojump_clock
):
    pager = Pager(bench, **fields)
    async with bench.running(pager.capability()):
        storage.during_intent = bench.room.cancel
        await carry_out(bench, "m1")
    assert (pager.grants, bench.journalled_outcomes()) == ([], ["cancelled"])
    assert stages(bench.state) == ["OAH"]


@both_paths
async def test_a_cancel_after_the_commit_point_waits_for_the_effect(bench, fields, autojump_clock):
    async def cancel_and_go_on():
        bench.room.cancel()
        await trio.sleep(5)

    pager = Pager(bench, **fields)
    pager.on_perform = cancel_and_go_on
    async with bench.running(pager.capability()):
        await carry_out(bench, "m1")
    assert (bench.journalled_outcomes(), stages(bench.state)) == (["sent"], ["OAHT"])
    assert (len(pager.grants), len(bench.turns)) == (1, 1)


async def test_an_approver_who_hangs_up_does_not_stop_the_effect(bench, autojump_clock):
    pager = Pager(bench)
    pager.on_perform = partial(trio.sleep, 5)
    async with bench.running(pager.capability()):
        approval = await bench.waiting("m1", page("m1"))
        with trio.move_on_after(1):
            await bench.runtime.approve(approval.id)
        await bench.room.wait_idle()
    assert bench.journalled_outcomes()[0] == "sent"


@pytest.mark.parametrize("moment", ["direct", "challenge", "approved"])
async def test_nothing_happens_unless_its_records_are_durable(
    bench, storage, moment, autojump_clock
):
    pager = Pager(bench, **DIRECT if moment == "direct" else {})
    async with bench.running(pager.capability()):
        if moment == "approved":
            approval = await bench.waiting("m1", page("m1"))
            storage.is_full = True
            assert (await bench.runtime.approve(approval.id)).outcome == "error"
        else:
            reached, release = bench.hold("speak")
            bench.will(page("m1"))
            await bench.say("m1")
            await reached.wait()
            storage.is_full = True
            release.set()
            await bench.room.wait_idle()
        assert bench.runtime.approvals() == ()
        storage.is_full = False
        await trio.sleep(10)
    assert (pager.grants, bench.journalled_outcomes()) == ([], ["error"])
    assert "disk is full" in bench.last.detail


async def fail():
    raise ConnectionResetError


@both_paths
@pytest.mark.parametrize("trouble", [fail, trio.sleep_forever, None])
async def test_a_doubtful_result_is_unknown_and_stays_consumed(
    bench, fields, trouble, autojump_clock
):
    pager = Pager(bench, **fields)
    pager.on_perform, pager.result = trouble, "not a Delivery"
    async with bench.running(pager.capability()):
        await carry_out(bench, "m1")
        again = await bench.ask("m2", page("m1"))
    assert (bench.journalled_outcomes()[0], again.outcome) == ("unknown", "denied")
    assert (len(pager.grants), steps(bench.authorization())[-1]) == (1, "replay")


async def test_another_try_needs_an_approval_that_shows_the_risk(bench, autojump_clock):
    pager = Pager(bench, **DIRECT)
    pager.result = nunchi.Delivery(status="unknown")
    async with bench.running(pager.capability()):
        await bench.ask("m1", page("m1"))
    pager.result = nunchi.Delivery(status="sent")
    async with bench.running(pager.capability()):
        approval = await bench.waiting("m2", page("m2"))
        assert (approval.duplicate_risk, len(pager.grants)) == (True, 1)
        assert (await bench.runtime.approve(approval.id)).outcome == "sent"
        await bench.room.wait_idle()
        assert (await bench.ask("m3", page("m3"))).outcome == "sent"


async def test_another_try_may_use_the_targets_idempotency_key(bench, autojump_clock):
    pager = Pager(bench, **DIRECT, target_idempotency=True)
    async with bench.running(pager.capability()):
        for number, status in enumerate(["unknown", "sent", "sent"]):
            pager.result = nunchi.Delivery(status=status)
            await bench.ask(f"m{number}", page(f"m{number}"))
    first, retry, fresh = (grant.idempotency_key for grant in pager.grants)
    assert first == retry != fresh


async def test_an_approval_that_did_not_show_the_risk_does_not_count(bench, autojump_clock):
    pager = Pager(bench)
    pager.result = nunchi.Delivery(status="unknown")
    async with bench.running(pager.capability()):
        first, second = [await bench.waiting(id, page(id)) for id in ("m1", "m2")]
        await bench.runtime.approve(first.id)
        assert (await bench.runtime.approve(second.id)).outcome == "refused"
    assert len(pager.grants) == 1


async def test_what_was_staged_is_shown_used_and_then_released(bench, autojump_clock):
    order = []

    async def stage(staging):
        staging.held.callback(lambda: order.append(("released", len(pager.grants))))
        return nunchi.Staged("the on-call's number", {"on_call": "ada"})

    pager = Pager(bench)
    async with bench.running(pager.capability(stage)):
        approval = await bench.waiting("m1", page("m1"))
        assert (approval.details, order) == ({"on_call": "ada"}, [])
        await bench.runtime.approve(approval.id)
    assert (pager.grants[0].staged, order) == ("the on-call's number", [("released", 1)])


async def test_revocation_during_staging_denies(bench, autojump_clock):
    async def stage(staging):
        bench.allow()
        return nunchi.Staged()

    pager = Pager(bench, **DIRECT)
    async with bench.running(pager.capability(stage)):
        assert (await bench.ask("m1", page("m1"))).outcome == "denied"
    assert pager.grants == []


async def test_details_that_are_not_json_cannot_spoil_the_list_of_approvals(bench, autojump_clock):
    async def stage(staging):
        return nunchi.Staged(details={"when": object()})

    async with bench.running(Pager(bench).capability(stage)):
        await bench.ask("m1", page("m1"))
        json.dumps([approval.row() for approval in bench.runtime.approvals()])
    assert bench.outcomes == ["error"]


@both_paths
async def test_a_cleanup_that_raises_does_not_crash_the_room(bench, fields, autojump_clock):
    async def stage(staging):
        staging.held.callback(lambda: 1 / 0)
        return nunchi.Staged()

    async with bench.running(Pager(bench, **fields).capability(stage)):
        await carry_out(bench, "m1")
        await trio.sleep(60)
        assert [room.restarts for room in bench.runtime.statistics().rooms] == [0]
    assert bench.journalled_outcomes()[0] == "sent"
