"""Attention owns the policy: one judgment for each opportunity, routed and receipted."""

import trio

from nunchi_actors.actors.messages import Attended, Judge
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import (
    AttentionReceipt,
    AttentionRequest,
    Bypassed,
    Errored,
    Fault,
    Judged,
)
from nunchi_actors.errors import BackendError
from nunchi_actors.journal.room_log import detail_of
from nunchi_actors.kernel import Mailbox, attempt
from nunchi_actors.ports import Judgment, Usage
from nunchi_actors.rules.routing import receipt_body, route
from nunchi_actors.rules.snapshot import shared_fields


class Attention:
    def __init__(self, seat: Seat, inbox: Mailbox[None]) -> None:
        self._seat = seat
        self._inbox = inbox
        self._policy = seat.agent.attention_policy

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._inbox.serve(answer=self._answer, task_status=task_status)

    async def _answer(self, call: Judge) -> Attended:
        log = call.log
        attended = await self._decide(call)
        body = receipt_body(attended.decision, self._policy)
        log.receipt(AttentionReceipt(request_id=log.request_id, body=body))
        match attended.decision:
            case Judged() as judged:
                log.measures["disposition"] = judged.effective_disposition
                log.measures["valve"] = judged.routing_audit.valve
                log.measures["reasons"] = judged.reasons
            case Errored(error=fault):
                log.measures["disposition"] = "ERROR"
                log.measures["reasons"] = (f"{fault.code}: {fault.detail}",)
            case Bypassed():
                log.measures["disposition"] = "BYPASS"
        return attended

    async def _decide(self, call: Judge) -> Attended:
        seat, log = self._seat, call.log
        backend = seat.agent.attention
        if backend is None or call.bypass:
            return Attended(Bypassed(request_id=log.request_id))
        if refusal := call.refusal:
            detail = detail_of(f"not asked again yet, after: {refusal.detail}")
            fault = Fault(code=detail_of(refusal.code), detail=detail)
            return Attended(Errored(request_id=log.request_id, error=fault), refusal)
        request = AttentionRequest(
            **shared_fields(call.view, log.request_id, seat.identity, seat.place),
            instructions=seat.agent.instructions,
            new_event_ids=call.view.new_event_ids,
            facts=call.facts,
        )

        async def judge() -> Judged:
            judgment = await backend(request)
            if isinstance(judgment, Judgment):
                log.spend("attention", judgment.usage)
            return route(judgment, request, self._policy)

        began = trio.current_time()
        try:
            result = await attempt(judge, self._policy.timeout_seconds)
        finally:
            log.add_time("attention", began)
        if isinstance(result, BackendError):
            log.spend("attention", Usage(*result.tokens))
            fault = Fault(code=detail_of(result.code) or "failure", detail=detail_of(result.detail))
            return Attended(Errored(request_id=log.request_id, error=fault), result)
        return Attended(result)
