"""The rules that hold within one document, beyond its shape."""

from collections.abc import Container, Iterable
from itertools import pairwise

from nunchi_actors.errors import ContractError

from .authorization import AuthorizationRecord, Binding, Challenge
from .decisions import Advice, Judged, RoutingAudit
from .events import Event, actor_ids
from .receipts import AttentionReceipt, ErroredBody, JudgedBody
from .scalars import seconds_of
from .snapshots import Fetch, Page, Snapshot, Wake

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


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ContractError(rule)


def check_document(document: object, *, self_actor_id: str | None = None) -> None:
    """A page does not say who self is, so its request may supply `self_actor_id`."""
    match document:
        case Snapshot():
            _check_snapshot(document)
        case Page():
            _check_events(document.events, {*document.actors, self_actor_id})
        case Fetch(direction="around"):
            require(document.anchor_event_id, "a fetch around an event needs anchor_event_id")
        case Judged():
            _check_judged(document)
        case AttentionReceipt(body=JudgedBody() as body):
            _check_audit(body.routing_audit)
        case AttentionReceipt(body=ErroredBody() as body):
            paired = (body.wake_action is None) == (body.policy_provenance is None)
            require(paired, "wake_action and policy_provenance stand together or not at all")
    if isinstance(document, AuthorizationRecord):
        _check_binding(document.binding)
    if isinstance(document, Challenge):
        approvers = document.approver_ids
        require(0 < len(approvers) == len(set(approvers)), "approver_ids must be a non-empty set")


def check_citations(
    evidence: Iterable[str] | None, advice: Iterable[Advice] | None, events: Iterable[Event]
) -> None:
    present = {event.id for event in events}
    for cited in (evidence or (), *(note.evidence_event_ids for note in advice or ())):
        for event_id in cited:
            require(event_id in present, f"the cited event {event_id!r} was not supplied")


def _check_events(events: tuple[Event, ...], actors: Container[str | None]) -> None:
    require(len({event.id for event in events}) == len(events), "event ids must be unique")
    for event in events:
        for actor_id in actor_ids(event):
            require(actor_id in actors, f"event {event.id!r} names unlisted actor {actor_id!r}")
    times = [time for event in events if (time := seconds_of(event.timestamp)) is not None]
    require(all(a <= b for a, b in pairwise(times)), "timestamps must not decrease")


def _check_snapshot(snapshot: Snapshot) -> None:
    _check_events(snapshot.events, {*snapshot.actors, snapshot.self.actor_id})
    present = any(event.id == snapshot.trigger_event_id for event in snapshot.events)
    require(present, f"the trigger {snapshot.trigger_event_id!r} is not among the events")
    if isinstance(snapshot, Wake):
        attention = snapshot.attention
        bare = attention.advice is None and attention.evidence_event_ids is None
        require(bare or attention.source == "WAKE", "advice and evidence ride only on WAKE")
        _check_advice(attention.advice)
        check_citations(attention.evidence_event_ids, attention.advice, snapshot.events)


def _check_advice(advice: tuple[Advice, ...] | None) -> None:
    require(all(note.evidence_event_ids for note in advice or ()), "advice must cite an event")


def _check_audit(audit: RoutingAudit) -> None:
    fits = audit.override_cause in _CAUSES[audit.valve]
    require(fits, f"valve {audit.valve} cannot have the cause {audit.override_cause}")
    if audit.valve == "margin-defer":
        applied = audit.margin_status == "active" and audit.effective_margin is not None
        require(applied, "margin-defer needs an active margin and effective_margin")
    else:
        bare = audit.effective_margin is None and audit.margin_source is None
        require(bare, "effective_margin and margin_source belong to margin-defer alone")


def _check_judged(decision: Judged) -> None:
    audit = decision.routing_audit
    judged, effective = decision.classifier_disposition, decision.effective_disposition
    _check_audit(audit)
    _check_advice(decision.attention_advice)
    fits = audit.valve in _VALVES.get((judged, effective), ())
    require(fits, f"{judged} cannot become {effective} through the valve {audit.valve}")
    require(decision.attention_advice is None or judged == "WAKE", "advice rides only on WAKE")
    if judged == "SUPPRESS" and audit.margin_status == "active":
        require(decision.legacy_verdict_confidences, "SUPPRESS under a margin needs confidences")


def _check_binding(binding: Binding) -> None:
    same_agent = binding.participant_id == binding.scope.participant_id
    require(same_agent, "the binding and its scope name different participants")
    same_origin = binding.origin_event_id == binding.derived_requester.origin_event_id
    require(same_origin, "the requester does not derive from the origin event")
