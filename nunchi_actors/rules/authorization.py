"""A guard's checks, written as V2 authorization records."""

from typing import Any

from nunchi_actors.contract import (
    AuthorizationDecision,
    AuthorizationRequest,
    Binding,
    Challenge,
    Completion,
    Recheck,
    timestamp_of,
)

from .guard import Check


def direct_records(
    request_id: str, binding: Binding, check: Check, challenge: Challenge | None = None
) -> tuple[AuthorizationRequest, AuthorizationDecision]:
    request = AuthorizationRequest(
        request_id=request_id, binding=binding, requested_at=timestamp_of(check.at)
    )
    return request, AuthorizationDecision(
        request_id=request_id,
        binding=binding,
        decision_id=f"{request_id}:direct",
        reason=check.reason,
        authorization_path="direct-policy",
        approval_challenge_id=challenge.approval_challenge_id if challenge else None,
        **_findings(check),
    )


def challenge_for(
    request_id: str, binding: Binding, check: Check, challenge_id: str, seconds: float
) -> Challenge:
    return Challenge(
        request_id=request_id,
        binding=binding,
        approval_challenge_id=challenge_id,
        policy_provenance=check.provenance,
        approver_ids=check.approver_ids,
        expires_at=timestamp_of(check.at + seconds),
    )


def approved_records(
    challenge: Challenge, approver_id: str, check: Check
) -> tuple[Completion, AuthorizationDecision]:
    completion = Completion(
        request_id=challenge.request_id,
        binding=challenge.binding,
        approval_completion_id=f"{challenge.request_id}:completion",
        approval_challenge_id=challenge.approval_challenge_id,
        authenticated_approver_id=approver_id,
        completed_at=timestamp_of(check.at),
        recheck=Recheck(**_findings(check)),
    )
    return completion, AuthorizationDecision(
        request_id=challenge.request_id,
        binding=challenge.binding,
        decision_id=f"{challenge.request_id}:approved",
        reason=check.reason,
        authorization_path="authenticated-approval",
        approval_challenge_id=challenge.approval_challenge_id,
        approval_completion_id=completion.approval_completion_id,
        **_findings(check),
    )


def _findings(check: Check) -> dict[str, Any]:
    return {
        "outcome": check.outcome,
        "policy_provenance": check.provenance,
        "evaluated_at": timestamp_of(check.at),
        "expires_at": timestamp_of(check.expires_at),
        "revocation_checked_at": timestamp_of(check.at),
        "revocation_status": check.revocation,
        "persistence_status": "durable",  # Nothing acts on a record until it is.
    }
