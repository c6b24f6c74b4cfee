"""The attention actor: one judgment for each opportunity, routed by the policy and receipted."""

from collections.abc import Callable

import trio

from nunchi_actors import ports
from nunchi_actors.actors.calling import call_backend
from nunchi_actors.actors.messages import Attended, Judge, Spent, thaw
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
from nunchi_actors.kernel import Mailbox
from nunchi_actors.rules.listening import outside_mode
from nunchi_actors.rules.manners import Failure
from nunchi_actors.rules.routing import receipt_body, route, unheard
from nunchi_actors.rules.snapshot import shared_fields


class Attention:
    def __init__(self, inbox: Mailbox[None], backend: Callable[[], ports.Attention | None]) -> None:
        self._inbox = inbox
        self._backend = backend

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._inbox.serve(answer=self._answer, task_status=task_status)

    async def _answer(self, call: Judge) -> Attended:
        settings, backend, failure, was_asked = call.settings, self._backend(), None, False
        decision: Decision
        if not call.bypass and (reason := _outside_mode(call)):
            decision = unheard(call.request_id, reason, settings.attention_policy)
        elif backend is None or call.bypass:
            decision = Bypassed(request_id=call.request_id)
        elif refusal := call.refusal:
            decision = _errored(call, refusal.code, f"not asked again yet, after: {refusal.detail}")
        else:
            seconds, was_asked = settings.attention_policy.timeout_seconds, True
            result = await call_backend("attention", call, lambda: _judge(backend, call), seconds)
            if isinstance(result, BackendError):
                call.meter(Spent("attention", ports.Usage(*result.tokens)))
                decision, failure = _errored(call, result.code, result.detail), Failure.of(result)
            else:
                decision = result
        body = receipt_body(decision, settings.attention_policy)
        receipt = AttentionReceipt(request_id=call.request_id, body=body)
        return Attended(decision, receipt, was_asked, failure)


def _outside_mode(call: Judge) -> str | None:
    listen = call.settings.listen
    if call.is_quiet and outside_mode("addressed", _request(call), call.view.new_event_ids):
        return "not addressed to the agent, which was asked to keep quiet for a while"
    return (
        None if listen == "all" else outside_mode(listen, _request(call), call.view.new_event_ids)
    )


def _request(call: Judge) -> AttentionRequest:
    settings = call.settings
    return AttentionRequest(
        **shared_fields(call.view, call.request_id, settings.identity, settings.place),
        instructions=settings.instructions,
        new_event_ids=call.view.new_event_ids,
        facts=thaw(call.facts),
    )


async def _judge(backend: ports.Attention, call: Judge) -> Judged:
    judgment = await backend(request := _request(call))
    if isinstance(judgment, ports.Judgment):
        call.meter(Spent("attention", judgment.usage))
    return route(judgment, request, call.settings.attention_policy)


def _errored(call: Judge, code: str, detail: str) -> Errored:
    fault = Fault(code=detail_of(code) or "failure", detail=detail_of(detail))
    return Errored(request_id=call.request_id, error=fault)
