"""The executor's privileged side: decide, record, and perform behind the same commit point."""

import copy
import json
from functools import partial

from attrs import evolve

from nunchi_actors.actors.continuation import Continuation
from nunchi_actors.actors.ledgers import EffectLedger, Result
from nunchi_actors.actors.messages import Authorize, Complete, Waiting
from nunchi_actors.actors.seat import Seat
from nunchi_actors.capabilities.policy_file import current_policy
from nunchi_actors.contract import Message, seconds_of, strict_json, to_json
from nunchi_actors.errors import BackendError, ConfigError, NunchiError
from nunchi_actors.journal import GrantRow, TurnLog
from nunchi_actors.kernel import attempt, commit, commit_point, lend_stack, perform
from nunchi_actors.ports import PART_SECONDS, Approval, Grant, Ruling, Staged, Staging
from nunchi_actors.rules.authorization import approved_records, challenge_for, direct_records
from nunchi_actors.rules.guard import NO_POLICY, TOO_MANY, Case, Check, Consumed, bind, decide
from nunchi_actors.rules.policy import Policy


class _Withdrawn(NunchiError):
    """Authority was lost between the intent and the commit point."""


class Guard:
    def __init__(self, seat: Seat, media_hosts: frozenset[str]) -> None:
        self._seat = seat
        self._media_hosts = media_hosts
        self._authorization = seat.agent.authorization

    async def authorize(self, call: Authorize) -> Waiting | None:
        log, case = call.log, self._open_case(call)
        earlier = await self._seat.log.grants(case.operation_key)
        check = self._check(case, earlier, may_wait=call.may_wait)
        staged: Staged | BackendError = Staged()
        if check.outcome != "DENY" and case.capability and case.capability.stage:
            staged = await attempt(partial(self._stage, call, case))
            check = self._check(case, earlier, may_wait=call.may_wait)  # Staging takes time.
        if isinstance(staged, BackendError) or check.outcome != "ALLOW":
            log.note("proposal", to_json(case.proposal.operation))  # No intent will hold it yet.
        if isinstance(staged, BackendError):
            log.settle("error", f"{case.binding.capability} could not be prepared: {staged.detail}")
        elif check.outcome == "DENY":
            await commit(partial(self._deny, call, case, check))
        elif check.outcome == "ALLOW":
            await commit_point()
            log.authorize(*direct_records(log.request_id, case.binding, check))
            await self._perform(log, case, check, earlier, staged, call.continuation)
        else:
            return await self._challenge(call, case, check, staged)
        return None

    async def complete(self, call: Complete) -> Ruling | None:
        log, waiting = call.log, call.waiting
        earlier = await self._seat.log.grants(waiting.case.operation_key)
        check = self._check(waiting.case, earlier, not_before=waiting.checked_at)
        if objection := _objection(call, check):
            log.note("approval-refused", f"{call.approver_id}: {objection}")
            log.settle("denied", objection)
            return Ruling("refused", objection)
        if check.outcome != "DENY":
            check = evolve(check, outcome="ALLOW", reason="policy-allow")
        await commit_point()
        log.authorize(*approved_records(waiting.challenge, call.approver_id, check))
        if check.outcome == "DENY":
            log.settle("denied", f"{check.reason}: {check.detail}")
        else:
            await self._perform(log, waiting.case, check, earlier, waiting.staged, None, call)
        return None

    def _open_case(self, call: Authorize) -> Case:
        seat, proposal = self._seat, call.proposal
        offered = self._authorization.capabilities if self._authorization else ()
        return Case(
            proposal=proposal,
            binding=bind(proposal, call.origin, seat.place, seat.agent.id, call.log.request_id),
            origin=call.origin,
            capability=next((c for c in offered if c.name == proposal.capability), None),
        )

    def _check(
        self, case: Case, earlier: list[Consumed], *, may_wait: bool = True, not_before: float = 0
    ) -> Check:
        policy: Policy | ConfigError = NO_POLICY
        if authorization := self._authorization:
            try:
                policy = current_policy(authorization)
            except ConfigError as error:
                policy = error
        check = decide(case, policy, earlier, max(self._seat.log.clock.now(), not_before))
        if check.outcome == "APPROVAL_REQUIRED" and not may_wait:
            return evolve(check, outcome="DENY", reason="policy-deny", detail=TOO_MANY)
        return check

    async def _stage(self, call: Authorize, case: Case) -> Staged:
        assert case.capability and case.capability.stage
        staging = Staging(
            operation=copy.deepcopy(case.proposal.operation),
            attachments=call.attachments,
            media_hosts=self._media_hosts,
            held=lend_stack(call.held),
        )
        staged = await case.capability.stage(staging)
        if event_ids := tuple(staged.event_ids):
            await call.depend_on(event_ids)
        return Staged(staged.value, json.loads(strict_json(dict(staged.details))), event_ids)

    async def _deny(self, call: Authorize, case: Case, check: Check) -> None:
        call.log.authorize(*direct_records(call.log.request_id, case.binding, check))
        call.log.settle("denied", f"{check.reason}: {check.detail}")
        await call.continuation.settle()

    async def _challenge(
        self, call: Authorize, case: Case, check: Check, staged: Staged
    ) -> Waiting:
        seat, log, binding, origin = self._seat, call.log, case.binding, case.origin.event
        assert self._authorization and isinstance(origin, Message)
        seconds = self._authorization.approval_seconds
        challenge = challenge_for(log.request_id, binding, check, seat.log.clock.new_id(), seconds)
        log.authorize(*direct_records(log.request_id, binding, check, challenge), challenge)
        await seat.log.journal.flush()
        await commit(call.continuation.settle)
        approval = Approval(
            id=challenge.approval_challenge_id,
            request_id=log.request_id,
            agent=seat.agent.id,
            room=seat.place,
            capability=binding.capability,
            resource=binding.scope.resource,
            operation=copy.deepcopy(case.proposal.operation),
            digest=binding.action_digest.value,
            details=staged.details,
            requester_id=origin.author_id,
            requester_name=case.origin.actor(origin.author_id).display_name,
            origin=origin,
            approver_ids=challenge.approver_ids,
            expires_at=challenge.expires_at,
            duplicate_risk=check.doubtful_key is not None,
        )
        return Waiting(
            approval=approval, case=case, challenge=challenge, checked_at=check.at, staged=staged
        )

    async def _perform(
        self,
        log: TurnLog,
        case: Case,
        granted: Check,
        earlier: list[Consumed],
        staged: Staged,
        continuation: Continuation | None,
        approval: Complete | None = None,
    ) -> None:
        seat, capability, binding = self._seat, case.capability, case.binding
        assert capability is not None
        idempotency_key = granted.doubtful_key or log.request_id

        def recheck() -> None:
            check = self._check(case, earlier)
            if check.outcome == "DENY":
                raise _Withdrawn(f"{check.reason}: {check.detail}")
            if check.at >= granted.expires_at:
                raise _Withdrawn("expired: the grant ran out before the effect could begin")
            if _changed_policy(approval, check) if approval else check.outcome != "ALLOW":
                raise _Withdrawn("the policy changed before the effect could begin")

        async def effect(deadline: float) -> Result:
            log.mark_commit_point()
            grant = Grant(
                operation=case.proposal.operation,
                requester_id=binding.derived_requester.actor_id,
                room=seat.place,
                idempotency_key=idempotency_key,
                deadline=deadline,
                staged=staged.value,
            )
            return await attempt(lambda: capability.perform(grant))

        used = (seat.agent.id, seat.place.id, binding.origin_event_id, granted.at, idempotency_key)
        ledger = EffectLedger(
            log=log,
            action=case.proposal,
            continuation=continuation,
            grant=GrantRow(case.operation_key, *used),
        )
        try:
            await perform(effect, ledger, seconds=PART_SECONDS, recheck=recheck)
        except _Withdrawn as withdrawn:
            log.note("authority-withdrawn", str(withdrawn))
            log.settle("denied", str(withdrawn))


def _changed_policy(call: Complete, check: Check) -> bool:
    same = check.provenance == call.waiting.challenge.policy_provenance
    return not (same and call.approver_id in check.approver_ids)


def _objection(call: Complete, check: Check) -> str | None:
    """Why an approver's yes does not count, if it does not."""
    if check.at >= (seconds_of(call.waiting.challenge.expires_at) or 0):
        return "the proposal has expired"
    if _changed_policy(call, check):
        cause = f" ({check.reason}: {check.detail})" if check.outcome == "DENY" else ""
        return f"the policy has changed since the proposal was made{cause}"
    if check.outcome != "DENY" and check.doubtful_key and not call.waiting.approval.duplicate_risk:
        return "another try at this operation has an unknown result, which the approver did not see"
    return None
