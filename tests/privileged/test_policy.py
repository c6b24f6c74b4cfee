"""Policy, through a running room: what is allowed at once, and every reason to deny."""

import hashlib
import json
import os

import pytest
import trio
from attrs import evolve

import nunchi_actors as nunchi
from nunchi_actors.contract import timestamp_of
from tests.privileged.bench import DIRECT, SAVE, WRITE, policy, proposal, rule, steps
from tests.support.rooms import Scene, stages

WRITTEN = {"notes/a.md": b"hello\n"}


def now(bench):
    return bench.last.started_at


async def test_an_allowed_write_has_exactly_its_effect(bench, autojump_clock):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        record = await bench.ask("m1", proposal(content="héllo\r\n"))
    assert (record.outcome, bench.files) == ("sent", {"notes/a.md": "héllo\r\n".encode()})
    assert (stages(bench.state), bench.sent) == (["OAHT"], [])
    request, decision = bench.authorization()
    canonical = '{"content":"héllo\\r\\n","path":"notes/a.md"}'.encode()
    assert request["binding"]["action_digest"]["value"] == hashlib.sha256(canonical).hexdigest()
    assert request["binding"]["derived_requester"]["actor_id"] == "zoe"
    assert (decision["outcome"], decision["reason"]) == ("ALLOW", "policy-allow")


async def test_the_agent_is_told_its_capabilities(bench, autojump_clock):
    async with bench.running():
        await bench.turn("m1")
    told = {c["name"]: c for c in bench.turns[0].beside()["capabilities"]}
    assert set(told) == {WRITE, SAVE}
    assert set(told[WRITE]["operation"]) == {"path", "content"}


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({}, "awaiting-approval"),
        ({"direct_allow": True}, "awaiting-approval"),
        ({"impact": "low"}, "awaiting-approval"),
        ({"preauthorized_high_impact": True}, "awaiting-approval"),
        ({"direct_allow": True, "preauthorized_high_impact": True}, "sent"),
        (DIRECT, "sent"),
    ],
)
async def test_only_low_or_preauthorized_impact_skips_approval(
    bench, fields, outcome, autojump_clock
):
    bench.allow(rule(**fields))
    async with bench.running():
        assert (await bench.ask("m1")).outcome == outcome
    assert bool(bench.files) == (outcome == "sent")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"requester_actor_id": "sam"}, "unauthorized"),
        ({"capability": SAVE}, "unauthorized"),
        ({"platform": "stdio"}, "unauthorized"),
        ({"room_id": "lobby"}, "unauthorized"),
        ({"participant_id": "other"}, "unauthorized"),
        ({"resource_kind": "ticket"}, "unauthorized"),
        ({"resource_prefix": "note"}, "unauthorized"),
        ({"resource_prefix": None, "resource_id": "notes"}, "unauthorized"),
        ({"revoked": True}, "revoked"),
        ({"expires_at": "2001-01-01T00:00:00Z"}, "expired"),
        ({"expires_at": "2001-01-01T00:00:00Z", "revoked": True}, "revoked"),
    ],
)
async def test_a_rule_allows_only_what_it_names(bench, changes, reason, autojump_clock):
    bench.allow(rule(**DIRECT, **changes))
    async with bench.running():
        record = await bench.ask("m1")
    assert (record.outcome, steps(bench.authorization())[-1]) == ("denied", reason)
    assert (bench.files, bench.sent, stages(bench.state)) == ({}, [], ["OAH"])


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (proposal(path="other/a.md", resource="notes/a.md"), "binding-mismatch"),
        (proposal(path="notes/b.md", resource="notes/a.md"), "binding-mismatch"),
        (proposal(path="notes/../a.md", resource="notes/a.md"), "binding-mismatch"),
        (proposal(path="notes/../a.md"), "unauthorized"),
        (proposal(path="notes/secret.md"), "revoked"),
        (proposal(path="notes/./secret.md"), "binding-mismatch"),
        (proposal(path="notes//secret.md"), "binding-mismatch"),
        (proposal(path="notes/secret.md/"), "binding-mismatch"),
        (proposal(path="notes/a\x1b[2K.md"), "binding-mismatch"),
        (proposal(path="notes/a\0.md"), "binding-mismatch"),
        (proposal(path="notes/" + "é" * 128), "binding-mismatch"),
        (proposal(path="notes/" * 40 + "a"), "binding-mismatch"),
        (proposal(content=7), "binding-mismatch"),
        (proposal(append=True), "binding-mismatch"),
        (proposal(capability="shell.run"), "policy-deny"),
    ],
)
async def test_the_resource_must_be_what_the_operation_touches(
    bench, action, reason, autojump_clock
):
    secret = rule(resource_prefix=None, resource_id="notes/secret.md", revoked=True)
    bench.allow(secret, rule(**DIRECT), rule(**DIRECT, capability="shell.run"))
    async with bench.running():
        record = await bench.ask("m1", action)
    assert (record.outcome, steps(bench.authorization())[-1], bench.files) == ("denied", reason, {})


async def test_another_spelling_of_an_allowed_path_works(bench, autojump_clock):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        await bench.ask("m1", proposal(path="./notes//a.md", resource="notes/a.md"))
    assert bench.files == WRITTEN


async def test_an_escape_that_policy_allows_still_fails(bench, tmp_path, autojump_clock):
    paths = ["../escaped.md", str(tmp_path / "escaped.md")]
    bench.allow(*(rule(**DIRECT, resource_prefix=None, resource_id=path) for path in paths))
    async with bench.running():
        for number, path in enumerate(paths):
            await bench.ask(f"m{number}", proposal(f"m{number}", path))
    assert bench.outcomes == ["failed", "failed"]
    assert not (tmp_path / "escaped.md").exists()


async def test_the_requester_is_the_origins_author_by_id(bench, autojump_clock):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        named_zoe = {"sam": nunchi.Actor(display_name="zoe", kind="human")}
        await bench.ask("m1", author="sam", actors=named_zoe)
        bench.will(proposal("m2"))
        await bench.room.observe(nunchi.Message(id="m2", author_id="zoe", text="x"), attested=False)
        await bench.room.wait_idle()
        await bench.ask("m3", proposal("never-shown"))
    assert (bench.outcomes, bench.files) == (["denied", "denied", "error"], {})


async def test_without_authorization_every_proposal_is_denied(tmp_path, autojump_clock):
    scene = Scene()
    scene.action = proposal()
    async with scene.open(tmp_path):
        await scene.turn("m1")
    assert (scene.outcomes, scene.turns[0].capabilities) == (["denied"], ())


async def test_a_grant_is_one_use_also_across_a_restart(bench, autojump_clock):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        await bench.ask("m1")
        (bench.root / "notes/a.md").unlink()
        await bench.ask("m2", proposal("m1"))
    async with bench.running():
        await bench.ask("m3", proposal("m1"))
        assert bench.files == {}
        await bench.ask("m4")
    assert (bench.outcomes, bench.files) == (["sent", "denied", "denied", "sent"], WRITTEN)
    assert steps(bench.authorization())[1::2] == ["policy-allow", *["replay"] * 2, "policy-allow"]


async def test_editing_a_message_does_not_renew_its_grant(bench, autojump_clock):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        await bench.ask("m1")
        bench.will(proposal("m1:edited"))
        edited = nunchi.Message(id="m1", author_id="zoe", text="x", mentioned_actor_ids=("vigil",))
        await bench.room.edit(edited)
        await bench.room.wait_idle()
    assert bench.outcomes == ["sent", "denied"]


async def test_an_edit_of_the_policy_counts_at_once(bench, autojump_clock):
    async with bench.running():
        for number, revoked in enumerate([False, True, False]):
            bench.allow(rule(**DIRECT, revoked=revoked))
            await bench.ask(f"m{number}")
    assert bench.outcomes == ["sent", "denied", "sent"]


async def test_a_rule_expires_while_the_room_runs(bench, autojump_clock):
    async with bench.running():
        await bench.turn("m0")
        bench.allow(rule(**DIRECT, expires_at=timestamp_of(now(bench) + 60)))
        await bench.ask("m1")
        await trio.sleep(61)
        await bench.ask("m2")
    assert (bench.outcomes[1:], steps(bench.authorization())[-1]) == (["sent", "denied"], "expired")


def in_place_of_the_file(make):
    return lambda path: (path.unlink(), make(path))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.chmod(0o620), "others can write"),
        (lambda path: path.chmod(0o602), "others can write"),
        (lambda path: path.unlink(), "cannot be read"),
        (lambda path: path.write_text(path.read_text()[:-9]), "cannot be used"),
        (lambda path: path.write_text(json.dumps(policy(rule(**DIRECT, revokd=True)))), "revoked?"),
        (lambda path: path.write_text(json.dumps(policy(rule(direct_allow="no")))), "direct_allow"),
        (in_place_of_the_file(os.mkfifo), "not a regular file"),
        (in_place_of_the_file(os.mkdir), "not a regular file"),
    ],
)
async def test_a_policy_that_cannot_be_trusted_denies_and_says_why(
    bench, spoil, cause, autojump_clock
):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        spoil(bench.policy_path)
        record = await bench.ask("m1")
    assert (record.outcome, bench.files) == ("denied", {})
    assert cause in record.detail


async def test_a_policy_of_another_user_denies(bench, monkeypatch, autojump_clock):
    bench.allow(rule(**DIRECT))
    async with bench.running():
        with monkeypatch.context() as patch:
            patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
            assert "another user" in (await bench.ask("m1")).detail


async def test_a_pinned_policy_may_be_shared_and_may_not_change(bench, autojump_clock):
    bench.allow(rule(**DIRECT))
    bench.policy_path.chmod(0o666)
    pin = hashlib.sha256(bench.policy_path.read_bytes()).hexdigest()
    async with bench.running(policy_sha256=pin):
        await bench.ask("m1")
        bench.allow(rule(**DIRECT), revision="2")
        assert "policy_sha256" in (await bench.ask("m2")).detail
    assert bench.outcomes == ["sent", "denied"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_policy_saved_on_windows_works(bench, encoding, autojump_clock):
    text = json.dumps(policy(rule(**DIRECT), revision=7), indent=2).replace("\n", "\r\n")
    bench.policy_path.write_bytes(text.encode(encoding))
    async with bench.running():
        assert (await bench.ask("m1")).outcome == "sent"


@pytest.mark.parametrize("path", ["direct", "approved"])
@pytest.mark.parametrize("change", [{"revoked": True}, {"requester_actor_id": "sam"}])
async def test_revocation_after_the_intent_stops_the_effect(
    bench, storage, path, change, autojump_clock
):
    fields = DIRECT if path == "direct" else {}
    bench.allow(rule(**fields))
    storage.during_intent = lambda: bench.allow(rule(**fields, **change))
    async with bench.running():
        await bench.ask("m1")
        for approval in bench.runtime.approvals():
            assert (await bench.runtime.approve(approval.id)).outcome == "denied"
    assert storage.during_intent is None
    assert (bench.journalled_outcomes(), stages(bench.state)) == (["denied"], ["OAH"])
    assert bench.files == {}


async def test_a_grant_that_runs_out_before_the_commit_point_is_not_used(
    bench, storage, autojump_clock
):
    bench.allow(rule(**DIRECT))
    storage.during_intent = lambda: autojump_clock.jump(121)
    async with bench.running():
        record = await bench.ask("m1")
    assert (record.outcome, bench.files) == ("denied", {})
    assert record.detail.startswith("expired")


async def test_the_agent_cannot_change_an_operation_after_proposing_it(
    bench, storage, autojump_clock
):
    bench.allow(rule(**DIRECT))
    operation = {"path": "notes/a.md", "content": "hello\n"}
    storage.during_intent = lambda: operation.update(path="notes/b.md", content="changed")
    async with bench.running():
        await bench.ask("m1", evolve(proposal(), operation=operation))
    assert (operation["content"], bench.files) == ("changed", WRITTEN)
