"""What attention decided: a routed judgment, a bypass or an error."""

from typing import Literal

from attrs import frozen

from .scalars import Name, Share

Disposition = Literal["SUPPRESS", "WAKE", "DEFER"]
Valve = Literal["none", "classifier-defer", "margin-defer", "policy-defer"]
OverrideCause = Literal["none", "margin", "suppression-disabled", "recoverability-unproven"]
MarginStatus = Literal["active", "retired"]


@frozen(kw_only=True)
class Advice:
    note: Name
    evidence_event_ids: tuple[Name, ...]


@frozen(kw_only=True)
class Classifier:
    name: Name
    provider: Name | None = None
    model: Name | None = None


@frozen(kw_only=True)
class RoutingAudit:
    valve: Valve
    override_cause: OverrideCause
    margin_status: MarginStatus
    effective_margin: Share | None = None
    margin_source: Name | None = None


@frozen(kw_only=True)
class Confidences:
    PASS: Share
    ACK: Share
    ASK: Share
    SPEAK: Share


@frozen(kw_only=True)
class Fault:
    code: Name
    detail: str


@frozen(kw_only=True)
class Judged:
    status: Literal["ok"] = "ok"
    request_id: Name
    classifier_disposition: Disposition
    effective_disposition: Disposition
    routing_audit: RoutingAudit
    reasons: tuple[Name, ...]
    evidence_event_ids: tuple[Name, ...]
    classifier: Classifier
    legacy_verdict_confidences: Confidences | None = None
    attention_advice: tuple[Advice, ...] | None = None


@frozen(kw_only=True)
class Bypassed:
    status: Literal["bypass"] = "bypass"
    request_id: Name
    cause: Literal["preattention-disabled"] = "preattention-disabled"


@frozen(kw_only=True)
class Errored:
    status: Literal["error"] = "error"
    request_id: Name | None = None
    error: Fault
    classifier: Classifier | None = None


Decision = Judged | Bypassed | Errored
