"""The four receipts of a request, one for each stage."""

from typing import Literal

from attrs import frozen

from .decisions import Classifier, Disposition, Fault, RoutingAudit
from .scalars import Count, Name
from .snapshots import Coverage, WakeSource

STAGES = ("observation", "attention", "participant-host", "transport")
DeliveryStatus = Literal["sent", "failed", "unknown", "unavailable"]


@frozen(kw_only=True)
class ObservationBody:
    schema_version: Literal[2] = 2
    trigger_event_id: Name
    continuity_scope_id: Name
    event_count: Count
    byte_count: Count
    coverage: Coverage
    included_event_ids: tuple[Name, ...]


@frozen(kw_only=True)
class JudgedBody:
    classifier_disposition: Disposition
    effective_disposition: Disposition
    classifier: Classifier
    evidence_event_ids: tuple[Name, ...]
    routing_audit: RoutingAudit
    policy_provenance: Name


@frozen(kw_only=True)
class ErroredBody:
    error: Fault
    wake_action: Literal["NO_WAKE"] | None = None
    policy_provenance: Name | None = None


@frozen(kw_only=True)
class BypassedBody:
    classifier_not_invoked: Literal[True] = True
    cause: Literal["preattention-disabled"] = "preattention-disabled"
    policy_provenance: Name


AttentionBody = JudgedBody | ErroredBody | BypassedBody


@frozen(kw_only=True)
class HostBody:
    wake_source: WakeSource
    packet_event_count: Count
    packet_byte_count: Count
    delivered_event_ids: tuple[Name, ...]
    expansion_calls: Count
    invoked: bool
    outcome: Literal["sent", "silent", "unknown"]


@frozen(kw_only=True)
class TransportBody:
    delivery: DeliveryStatus
    detail: str | None = None


@frozen(kw_only=True)
class ObservationReceipt:
    request_id: Name
    stage: Literal["observation"] = "observation"
    writer: Literal["observation-provider"] = "observation-provider"
    body: ObservationBody


@frozen(kw_only=True)
class AttentionReceipt:
    request_id: Name
    stage: Literal["attention"] = "attention"
    writer: Literal["attention-engine"] = "attention-engine"
    body: AttentionBody


@frozen(kw_only=True)
class HostReceipt:
    request_id: Name
    stage: Literal["participant-host"] = "participant-host"
    writer: Literal["participant-host"] = "participant-host"
    body: HostBody


@frozen(kw_only=True)
class TransportReceipt:
    request_id: Name
    stage: Literal["transport"] = "transport"
    writer: Literal["transport"] = "transport"
    body: TransportBody


Receipt = ObservationReceipt | AttentionReceipt | HostReceipt | TransportReceipt
