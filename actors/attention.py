"""The attention actor: one judgment for each opportunity, routed by the policy and receipted."""

from collections.abc import Callable

import trio

from nunchi_actors import ports
from nunchi_actors.actors.messages import Attended, Judge, Spent, Took, thaw
from nunchi_actors.contract import (
    AttentionReceipt,
    AttentionRequest,
    Bypassed,
    Decision,
    Errored,
    Fault,
    Judged,
)
from nunchi_actors.errors import BackendError
from nunchi_actors.journal import detail_of
from nunchi_actors.kernel import Mailbox, attempt
from nunchi_actors.rules.manners import Failure
from nunchi_actors.rules.routing import receipt_body, route
from nunchi_actors.rules.snapshot import shared_fields


class Attention:
    def __init__(self, inbox: Mailbox[None], backend: Callable[[], ports.Attention | None]) -> None:
        self._inbox = inbox
        self._backend = backend

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._inbox.serve(answer=self._answer, task_status=task_status)

    async def _answer(self, call: Judge) -> Attended:
        decision, failure = await self._decide(call)
        body = receipt_body(decision, call.settings.attention_policy)
        return Attended(decision, AttentionReceipt(request_id=call.request_id, body=body), failure)

    async def _decide(self, call: Judge) -> tuple[Decision, Failure | None]:
        backend = self._backend()
        if backend is None or call.bypass:
            return Bypassed(request_id=call.request_id), None
        if refusal := call.refusal:
            return _errored(
                call, refusal.code, f"not asked again yet, after: {refusal.detail}"
            ), None
        began, seconds = trio.current_time(), call.settings.attention_policy.timeout_seconds
        try:
            result = await attempt(lambda: _judge(backend, call), seconds)
        finally:
            call.meter(Took("attention", trio.current_time() - began))
        if isinstance(result, BackendError):
            call.meter(Spent("attention", ports.Usage(*result.tokens)))
            return _errored(call, result.code, result.detail), Failure.of(result)
        return result, None


async def _judge(backend: ports.Attention, call: Judge) -> Judged:
    settings = call.settings
    request = AttentionRequest(
        **shared_fields(call.view, call.request_id, settings.identity, settings.place),
        instructions=settings.instructions,
        new_event_ids=call.view.new_event_ids,
        facts=thaw(call.facts),
    )
    judgment = await backend(request)
    if isinstance(judgment, ports.Judgment):
        call.meter(Spent("attention", judgment.usage))
    return route(judgment, request, settings.attention_policy)


def _errored(call: Judge, code: str, detail: str) -> Errored:
    fault = Fault(code=detail_of(code) or "failure", detail=detail_of(detail))
    return Errored(request_id=call.request_id, error=fault)
