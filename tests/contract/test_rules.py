"""Cases of our own for each kind of rule, made by breaking what the runtime really emits."""

import copy
import json

import pytest
import trio
import trio.testing

import nunchi_actors as nunchi
from nunchi_actors import contract
from tests.support.documents import REQUEST
from tests.support.rooms import Scene

GONE = object()
AUTHORIZATION = "privileged-action-authorization"


def changed(document, path, value):
    copied = inner = copy.deepcopy(document)
    *parents, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in parents:
        inner = inner[step]
    if value is GONE:
        del inner[last]
    else:
        inner[last] = value
    return copied


def check(schema, documents):
    contract.check([{"schema": schema, "document": document} for document in documents])


@pytest.fixture(scope="module")
def approved(tmp_path_factory):
    """The receipts and authorization records of an approved action."""
    directory, scene = tmp_path_factory.mktemp("approved"), Scene()
    rule = {"requester_actor_id": "zoe", "capability": "lamp.switch", "platform": "python"}
    rule |= {
        "room_id": "ops",
        "participant_id": "vigil",
        "resource_kind": "lamp",
        "resource_id": "1",
    }
    policy = directory / "policy.json"
    document = {
        "policy_id": "p",
        "revision": "1",
        "approver_ids": ["local:operator"],
        "rules": [rule],
    }
    policy.write_text(json.dumps(document))
    policy.chmod(0o600)
    lamp = nunchi.Capability(
        name="lamp.switch",
        description="",
        resource_kind="lamp",
        operation={},
        resource_id=lambda operation: "1",
        perform=scene.send,
    )
    resource = nunchi.Resource(kind="lamp", id="1")
    scene.action = nunchi.Propose(
        origin_event_id="m1", capability=lamp.name, resource=resource, operation={}
    )

    async def main():
        authorization = nunchi.Authorization(policy_path=policy, capabilities=[lamp])
        async with scene.open(directory, authorization=authorization):
            await scene.turn("m1")
            await scene.runtime.approve(scene.runtime.approvals()[0].id)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    with nunchi.open_reader(directory) as reader:
        request_id = scene.records[0].request_id
        approval_id = list(reader.authorization())[2]["approval_challenge_id"]
        assert reader.explain(approval_id).turns[0].turn.request_id == request_id
        return list(reader.receipts(request_id)), list(reader.authorization(request_id))


def test_a_document_round_trips_with_its_nulls():
    assert contract.dump(contract.load("attention-request", REQUEST)) == REQUEST


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("schema_version", True, "must be 2"),
        ("instructions", "ours, beside the document", "has no field"),
        ("self.names", "Vigil", r"\$.self.names: must be an array"),
        ("self.role", None, "rather than give null"),
        ("events.0.mentions_room", GONE, "lacks mentions_room"),
        ("events.0.mentions_room", 0, "true or false"),
        ("events.0.type", ["message"], "type must be"),
        ("events.0.id", "m2", "unique"),
        ("events.0.author_id", "sam", "unlisted actor"),
        ("events.0.timestamp", "2026-03-01T09:00:00-01:00", "must not decrease"),
        ("events", [], "trigger"),
        ("actors", {"": {}}, "non-empty"),
        ("coverage.max_events", 0, "one or more"),
        ("coverage.max_events", True, "integer"),
        ("coverage.has_more_before", "no", "true or false"),
    ],
)
def test_a_broken_request_is_refused_with_the_place_and_the_rule(path, value, complaint):
    with pytest.raises(contract.ContractError, match=complaint):
        contract.load("attention-request", changed(REQUEST, path, value))


@pytest.mark.parametrize("schema", [*contract.SCHEMAS, "nonsense"])
@pytest.mark.parametrize("document", [None, 3, "text", [], {}, {"kind": {}, "stage": 1, 2: 3}])
def test_rubbish_raises_nothing_but_contract_error(schema, document):
    with pytest.raises(contract.ContractError):
        contract.load(schema, document)


@pytest.mark.parametrize("order", ["1", "02", "011", "0132"])
def test_receipts_may_stop_early_but_not_skip_repeat_or_swap(approved, order):
    receipts, _ = approved
    for length in range(5):
        check("attention-receipt", receipts[:length])
    with pytest.raises(contract.ContractError, match="stages"):
        check("attention-receipt", [receipts[int(index)] for index in order])


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("4.binding.action_digest.value", "0" * 64, "one binding"),
        ("1.reason", "policy-allow", "does not fit"),
        ("2", GONE, "has a challenge"),
        ("2.policy_provenance.revision", "2", "another policy"),
        ("2.expires_at", "2001-01-01T00:00:00Z", "expired"),
        ("3", GONE, "no completion"),
        ("3.authenticated_approver_id", "mallory", "not listed"),
        ("3.recheck.revocation_status", "unknown", "clear revocation"),
        ("4.persistence_status", "unknown", "durable"),
        ("4.expires_at", "2999-01-01T00:00:00Z", "differs from its recheck"),
        ("4.authorization_path", "direct-policy", "at most one"),
    ],
)
def test_a_broken_authorization_flow_is_refused(approved, path, value, complaint):
    _, records = approved
    check(AUTHORIZATION, records)
    with pytest.raises(contract.ContractError, match=complaint):
        check(AUTHORIZATION, changed(records, path, value))
