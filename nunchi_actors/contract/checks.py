"""Loads documents by schema name, and checks the rules that go beyond their shape.

The rules within one document come first, then those across the records of a privileged action.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar

from nunchi_actors.errors import ContractError

from .authorization import (
    AuthorizationDecision,
    AuthorizationRecord,
    AuthorizationRequest,
    Binding,
    Challenge,
    Completion,
    Recheck,
)
from .converter import structure
from .documents import (
    STAGES,
    Advice,
    AttentionReceipt,
    AttentionRequest,
    Decision,
    ErroredBody,
    Event,
    Fetch,
    Judged,
    JudgedBody,
    Page,
    Receipt,
    RoutingAudit,
    Snapshot,
    Wake,
    actor_ids,
)
from .scalars import seconds_of

T = TypeVar("T")

SCHEMAS: Mapping[str, Any] = {
    "attention-request": AttentionRequest,
    "attention-decision": Decision,
    "attention-receipt": Receipt,
    "context-continuation": Fetch | Page,
    "participant-wake": Wake,
    "privileged-action-authorization": AuthorizationRecord,
}


def load(schema: str, document: object) -> Any:
    """Return the attrs object for a JSON document. Raises `ContractError` with the broken rule."""
    loaded = _shape(schema, document)
    _check_document(loaded)
    return loaded


def check(documents: Iterable[Mapping[str, Any]]) -> None:
    """Check `{"schema", "document"}` items, each alone and all of one request together."""
    _require(isinstance(documents, Iterable), "check takes a list of items")
    by_request: dict[str | None, list[Any]] = defaultdict(list)
    for item in documents:
        labelled = isinstance(item, Mapping) and {"schema", "document"} <= item.keys()
        _require(labelled, 'each item needs a "schema" and a "document"')
        loaded = _shape(item["schema"], item["document"])
        by_request[loaded.request_id].append(loaded)
    for request_id, related in by_request.items():
        try:
            _check_request(related)
        except ContractError as error:
            raise ContractError(f"request {request_id!r}: {error}") from None


def _shape(schema: str, document: object) -> Any:
    known = isinstance(schema, str) and schema in SCHEMAS
    _require(known, f"unknown schema {schema!r}; the schemas are {', '.join(SCHEMAS)}")
    return structure(document, SCHEMAS[schema])


def _check_request(documents: Sequence[Any]) -> None:
    snapshots = [d for d in documents if isinstance(d, Snapshot)]
    for document in documents:
        _check_document(document, self_actor_id=snapshots[0].self.actor_id if snapshots else None)
    stages = tuple(d.stage for d in documents if isinstance(d, Receipt))
    in_order = stages == STAGES[: len(stages)]
    _require(in_order, f"receipt stages are skipped, repeated or out of order: {', '.join(stages)}")
    if records := [d for d in documents if isinstance(d, AuthorizationRecord)]:
        _check_flow(records)
    for request in (s for s in snapshots if isinstance(s, AttentionRequest)):
        for decision in (d for d in documents if isinstance(d, Judged)):
            _check_citations(decision.evidence_event_ids, decision.attention_advice, request.events)
    if snapshots:
        _check_pages(snapshots[-1], [d for d in documents if isinstance(d, Page)])


def _check_pages(snapshot: Snapshot, pages: Sequence[Page]) -> None:
    ids = [event.id for part in (snapshot.events, *(p.events for p in pages)) for event in part]
    _require(len(ids) == len(set(ids)), "a page repeats an event of its request")
    room = (snapshot.room.id, snapshot.room.continuity_scope_id)
    for page in pages:
        _require((page.room_id, page.continuity_scope_id) == room, "a page is of another room")


_CAUSES = {
    "none": ("none",),
    "classifier-defer": ("none",),
    "margin-defer": ("margin",),
    "policy-defer": ("suppression-disabled", "recoverability-unproven"),
}
_VALVES = {
    ("WAKE", "WAKE"): ("none",),
    ("DEFER", "DEFER"): ("classifier-defer",),
    ("SUPPRESS", "DEFER"): ("margin-defer", "policy-defer"),
    ("SUPPRESS", "SUPPRESS"): ("none",),
}


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise ContractError(rule)


def _check_document(document: object, *, self_actor_id: str | None = None) -> None:
    """Check the rules within one document.

    A page does not say who self is, so its request may supply `self_actor_id`.
    """
    match document:
        case Snapshot():
            _check_snapshot(document)
        case Page():
            _check_events(document.events, {*document.actors, self_actor_id})
        case Fetch(direction="around"):
            _require(document.anchor_event_id, "a fetch around an event needs anchor_event_id")
        case Judged():
            _check_judged(document)
        case AttentionReceipt(body=JudgedBody() as body):
            _check_audit(body.routing_audit)
        case AttentionReceipt(body=ErroredBody() as body):
            paired = (body.wake_action is None) == (body.policy_provenance is None)
            _require(paired, "wake_action and policy_provenance stand together or not at all")
    if isinstance(document, AuthorizationRecord):
        _check_binding(document.binding)
    if isinstance(document, Challenge):
        approvers = document.approver_ids
        _require(0 < len(approvers) == len(set(approvers)), "approver_ids must be a non-empty set")


def _check_citations(
    evidence: Iterable[str] | None, advice: Iterable[Advice] | None, events: Iterable[Event]
) -> None:
    """Check that evidence and advice cite only the given events."""
    present = {event.id for event in events}
    for cited in (evidence or (), *(note.evidence_event_ids for note in advice or ())):
        for event_id in cited:
            _require(event_id in present, f"the cited event {event_id!r} was not supplied")


def _check_events(events: tuple[Event, ...], actors: Container[str | None]) -> None:
    _require(len({event.id for event in events}) == len(events), "event ids must be unique")
    for event in events:
        for actor_id in actor_ids(event):
            _require(actor_id in actors, f"event {event.id!r} names unlisted actor {actor_id!r}")
    times = [time for event in events if (time := seconds_of(event.timestamp)) is not None]
    _require(all(a <= b for a, b in pairwise(times)), "timestamps must not decrease")


def _check_snapshot(snapshot: Snapshot) -> None:
    _check_events(snapshot.events, {*snapshot.actors, snapshot.self.actor_id})
    present = any(event.id == snapshot.trigger_event_id for event in snapshot.events)
    _require(present, f"the trigger {snapshot.trigger_event_id!r} is not among the events")
    if isinstance(snapshot, Wake):
        attention = snapshot.attention
        bare = attention.advice is None and attention.evidence_event_ids is None
        _require(bare or attention.source == "WAKE", "advice and evidence ride only on WAKE")
        _check_advice(attention.advice)
        _check_citations(attention.evidence_event_ids, attention.advice, snapshot.events)


def _check_advice(advice: tuple[Advice, ...] | None) -> None:
    _require(all(note.evidence_event_ids for note in advice or ()), "advice must cite an event")


def _check_audit(audit: RoutingAudit) -> None:
    fits = audit.override_cause in _CAUSES[audit.valve]
    _require(fits, f"valve {audit.valve} cannot have the cause {audit.override_cause}")
    if audit.valve == "margin-defer":
        applied = audit.margin_status == "active" and audit.effective_margin is not None
        _require(applied, "margin-defer needs an active margin and effective_margin")
    else:
        bare = audit.effective_margin is None and audit.margin_source is None
        _require(bare, "effective_margin and margin_source belong to margin-defer alone")


def _check_judged(decision: Judged) -> None:
    audit = decision.routing_audit
    judged, effective = decision.classifier_disposition, decision.effective_disposition
    _check_audit(audit)
    _check_advice(decision.attention_advice)
    fits = audit.valve in _VALVES.get((judged, effective), ())
    _require(fits, f"{judged} cannot become {effective} through the valve {audit.valve}")
    _require(decision.attention_advice is None or judged == "WAKE", "advice rides only on WAKE")
    if judged == "SUPPRESS" and audit.margin_status == "active":
        _require(decision.legacy_verdict_confidences, "SUPPRESS under a margin needs confidences")


def _check_binding(binding: Binding) -> None:
    same_agent = binding.participant_id == binding.scope.participant_id
    _require(same_agent, "the binding and its scope name different participants")
    same_origin = binding.origin_event_id == binding.derived_requester.origin_event_id
    _require(same_origin, "the requester does not derive from the origin event")


_OUTCOME_OF = {"policy-allow": "ALLOW", "approval-required": "APPROVAL_REQUIRED"}  # Else DENY.
_RECHECKED = (
    "outcome",
    "policy_provenance",
    "expires_at",
    "revocation_status",
    "persistence_status",
)


def _check_flow(records: Sequence[AuthorizationRecord]) -> None:
    """Check the rules that hold across the records of one privileged action."""
    request = _at_most_one([r for r in records if isinstance(r, AuthorizationRequest)], "request")
    challenge = _at_most_one([r for r in records if isinstance(r, Challenge)], "challenge")
    completion = _at_most_one([r for r in records if isinstance(r, Completion)], "completion")
    decisions = [r for r in records if isinstance(r, AuthorizationDecision)]
    direct = _at_most_one(
        [d for d in decisions if d.authorization_path == "direct-policy"], "direct-policy decision"
    )
    approved = _at_most_one([d for d in decisions if d is not direct], "authenticated decision")
    if request is None or direct is None:
        raise ContractError("a flow needs its request and a direct-policy decision")
    _require(all(r.binding == request.binding for r in records), "a flow keeps one binding")
    _require(len({d.decision_id for d in decisions}) == len(decisions), "decision ids repeat")
    _require(_at(request.requested_at) <= _at(direct.evaluated_at), "decided before the request")
    for decision in decisions:
        fits = _OUTCOME_OF.get(decision.reason, "DENY") == decision.outcome
        _require(fits, f"the reason {decision.reason} does not fit {decision.outcome}")
        _check_allow(decision)
    _require(direct.approval_completion_id is None, "a direct decision cites a completion")
    _check_challenge(direct, challenge)
    if completion:
        _require(records.index(direct) < records.index(completion), "completed before the decision")
        _check_completion(direct, challenge, completion)
    if approved:
        _check_approved(completion, approved)
        earlier = records[: records.index(approved)]
        _require(completion in earlier, "the authenticated decision precedes its completion")


def _at_most_one(records: list[T], what: str) -> T | None:
    _require(len(records) <= 1, f"a flow has at most one {what}")
    return records[0] if records else None


def _at(timestamp: str) -> float:
    seconds = seconds_of(timestamp)
    if seconds is None:
        raise ContractError(f"{timestamp!r} is not an ISO 8601 time")
    return seconds


def _check_allow(verdict: AuthorizationDecision | Recheck) -> None:
    if verdict.outcome == "ALLOW":
        _require(verdict.revocation_status == "clear", "an ALLOW needs clear revocation")
        _require(verdict.persistence_status == "durable", "an ALLOW needs durable persistence")
        _require(
            _at(verdict.evaluated_at) < _at(verdict.expires_at), "an ALLOW had already expired"
        )


def _check_challenge(direct: AuthorizationDecision, challenge: Challenge | None) -> None:
    asked = direct.outcome == "APPROVAL_REQUIRED"
    _require(asked == bool(challenge), "APPROVAL_REQUIRED, and nothing else, has a challenge")
    cited = direct.approval_challenge_id == (challenge and challenge.approval_challenge_id)
    _require(cited, "the decision cites another challenge")
    if challenge:
        same = challenge.policy_provenance == direct.policy_provenance
        _require(same, "the challenge stands under another policy than its decision")


def _check_completion(
    direct: AuthorizationDecision, challenge: Challenge | None, completion: Completion
) -> None:
    if challenge is None or challenge.approval_challenge_id != completion.approval_challenge_id:
        raise ContractError("the completion has no challenge")
    listed = completion.authenticated_approver_id in challenge.approver_ids
    _require(listed, "the approver is not listed in the challenge")
    completed = _at(completion.completed_at)
    _require(_at(direct.evaluated_at) <= completed, "completed before the decision")
    _require(completed < _at(challenge.expires_at), "completed after the challenge expired")
    recheck = completion.recheck
    _require(completed <= _at(recheck.evaluated_at), "the recheck precedes the approval")
    _check_allow(recheck)
    if recheck.outcome == "ALLOW":
        same = recheck.policy_provenance == challenge.policy_provenance
        _require(same, "an approval allows nothing under a changed policy")


def _check_approved(completion: Completion | None, approved: AuthorizationDecision) -> None:
    if completion is None or completion.approval_completion_id != approved.approval_completion_id:
        raise ContractError("the authenticated decision has no completion")
    cited = approved.approval_challenge_id == completion.approval_challenge_id
    _require(cited, "the authenticated decision cites another challenge")
    recheck = completion.recheck
    _require(_at(recheck.evaluated_at) <= _at(approved.evaluated_at), "decided before the recheck")
    for name in _RECHECKED:
        same = getattr(approved, name) == getattr(recheck, name)
        _require(same, f"the authenticated decision differs from its recheck in {name}")
