"""The rules that hold across the records of one privileged action."""

from collections.abc import Sequence
from typing import TypeVar

from nunchi_actors.errors import ContractError

from .authorization import (
    AuthorizationDecision,
    AuthorizationRecord,
    AuthorizationRequest,
    Challenge,
    Completion,
    Recheck,
)
from .scalars import seconds_of
from .within import require

T = TypeVar("T")

_OUTCOME_OF = {"policy-allow": "ALLOW", "approval-required": "APPROVAL_REQUIRED"}  # Else DENY.
_RECHECKED = (
    "outcome",
    "policy_provenance",
    "expires_at",
    "revocation_status",
    "persistence_status",
)


def check_flow(records: Sequence[AuthorizationRecord]) -> None:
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
    require(all(r.binding == request.binding for r in records), "a flow keeps one binding")
    require(len({d.decision_id for d in decisions}) == len(decisions), "decision ids repeat")
    require(_at(request.requested_at) <= _at(direct.evaluated_at), "decided before the request")
    for decision in decisions:
        fits = _OUTCOME_OF.get(decision.reason, "DENY") == decision.outcome
        require(fits, f"the reason {decision.reason} does not fit {decision.outcome}")
        _check_allow(decision)
    require(direct.approval_completion_id is None, "a direct decision cites a completion")
    _check_challenge(direct, challenge)
    if completion:
        require(records.index(direct) < records.index(completion), "completed before the decision")
        _check_completion(direct, challenge, completion)
    if approved:
        _check_approved(completion, approved)
        earlier = records[: records.index(approved)]
        require(completion in earlier, "the authenticated decision precedes its completion")


def _at_most_one(records: list[T], what: str) -> T | None:
    require(len(records) <= 1, f"a flow has at most one {what}")
    return records[0] if records else None


def _at(timestamp: str) -> float:
    seconds = seconds_of(timestamp)
    if seconds is None:
        raise ContractError(f"{timestamp!r} is not an ISO 8601 time")
    return seconds


def _check_allow(check: AuthorizationDecision | Recheck) -> None:
    if check.outcome == "ALLOW":
        require(check.revocation_status == "clear", "an ALLOW needs clear revocation")
        require(check.persistence_status == "durable", "an ALLOW needs durable persistence")
        require(_at(check.evaluated_at) < _at(check.expires_at), "an ALLOW had already expired")


def _check_challenge(direct: AuthorizationDecision, challenge: Challenge | None) -> None:
    asked = direct.outcome == "APPROVAL_REQUIRED"
    require(asked == bool(challenge), "APPROVAL_REQUIRED, and nothing else, has a challenge")
    cited = direct.approval_challenge_id == (challenge and challenge.approval_challenge_id)
    require(cited, "the decision cites another challenge")
    if challenge:
        same = challenge.policy_provenance == direct.policy_provenance
        require(same, "the challenge stands under another policy than its decision")


def _check_completion(
    direct: AuthorizationDecision, challenge: Challenge | None, completion: Completion
) -> None:
    if challenge is None or challenge.approval_challenge_id != completion.approval_challenge_id:
        raise ContractError("the completion has no challenge")
    listed = completion.authenticated_approver_id in challenge.approver_ids
    require(listed, "the approver is not listed in the challenge")
    completed = _at(completion.completed_at)
    require(_at(direct.evaluated_at) <= completed, "completed before the decision")
    require(completed < _at(challenge.expires_at), "completed after the challenge expired")
    recheck = completion.recheck
    require(completed <= _at(recheck.evaluated_at), "the recheck precedes the approval")
    _check_allow(recheck)
    if recheck.outcome == "ALLOW":
        same = recheck.policy_provenance == challenge.policy_provenance
        require(same, "an approval allows nothing under a changed policy")


def _check_approved(completion: Completion | None, approved: AuthorizationDecision) -> None:
    if completion is None or completion.approval_completion_id != approved.approval_completion_id:
        raise ContractError("the authenticated decision has no completion")
    cited = approved.approval_challenge_id == completion.approval_challenge_id
    require(cited, "the authenticated decision cites another challenge")
    recheck = completion.recheck
    require(_at(recheck.evaluated_at) <= _at(approved.evaluated_at), "decided before the recheck")
    for name in _RECHECKED:
        same = getattr(approved, name) == getattr(recheck, name)
        require(same, f"the authenticated decision differs from its recheck in {name}")
