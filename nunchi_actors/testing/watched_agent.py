"""An agent's twin, whose back ends and capabilities tell the witness what they do."""

from collections.abc import Awaitable, Callable
from typing import Any

from attrs import evolve

from nunchi_actors.contract import AttentionRequest
from nunchi_actors.ports import Action, Agent, Capability, Delivery, Grant, Staged, Staging, Turn
from nunchi_actors.ports.backends import Judgment, TurnServices

from .history import Key
from .witness import Witness


def watched_agent(agent: Agent, witness: Witness) -> Agent:
    authorization = agent.authorization
    if authorization:
        capabilities = [_capability(c, agent.id, witness) for c in authorization.capabilities]
        authorization = evolve(authorization, capabilities=tuple(capabilities))
    twin = evolve(
        agent,
        attention=agent.attention and _Attention(agent.attention, witness),
        participant=_Participant(agent.participant, witness),
        authorization=authorization,
    )
    witness.agents[agent.id] = twin
    return twin


class _Backend:
    def __init__(self, inner: Callable[[Any], Awaitable[Any]], witness: Witness) -> None:
        self._inner = inner
        self._witness = witness
        for name in ("discard", "keep_only"):  # Protocol checks do not ask `__getattr__`.
            if hasattr(inner, name):
                setattr(self, name, getattr(inner, name))
        if hasattr(inner, "serve") and not any(inner is other for other in witness.services):
            witness.services.append(inner)  # One that agents share is started once.
            self.serve = inner.serve


class _Attention(_Backend):
    async def __call__(self, request: AttentionRequest) -> Judgment:
        seen = self._witness.history.turns[request.request_id]
        with self._witness.history.span("attention", seen):
            await self._witness.pass_gates("attention", seen)
            judgment: Judgment = await self._inner(request)
            return judgment


class _Participant(_Backend):
    async def __call__(self, turn: Turn) -> Action | None:
        seen = self._witness.history.turns[turn.wake.request_id]
        services: Any = _Services(turn.services, seen.request_id, self._witness)
        with self._witness.history.span("participant", seen):
            await self._witness.pass_gates("participant", seen)
            action: Action | None = await self._inner(evolve(turn, services=services))
            return action


class _Services:
    def __init__(self, inner: TurnServices, request_id: str, witness: Witness) -> None:
        self._inner = inner
        self._request_id = request_id
        self._history = witness.history

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def fork(self, session_id: str, fingerprint: str, *, resumed: bool) -> None:
        self._inner.fork(session_id, fingerprint, resumed=resumed)
        self._history.forks[session_id] = self._request_id
        self._history.note(f"{self._request_id} forks {session_id}")


def _capability(capability: Capability, agent_id: str, witness: Witness) -> Capability:
    async def stage(staging: Staging) -> Staged:
        assert capability.stage
        turn = witness.current_turn()
        staging.held.enter_context(witness.history.span("staged state", turn))
        await witness.pass_gates("stage", turn)
        return await capability.stage(staging)

    async def perform(grant: Grant) -> Delivery:
        action = {"capability": capability.name, "operation": dict(grant.operation)}
        key = Key(agent_id, grant.room.id)
        return await witness.effect(
            key, None, action, grant.deadline, lambda: capability.perform(grant)
        )

    return evolve(capability, perform=perform, stage=stage if capability.stage else None)
