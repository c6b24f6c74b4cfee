"""`kind = "local"`, and the gate in front of a model."""

from typing import Any

import trio
from attrs import field, frozen

from nunchi_actors.contract import AttentionRequest
from nunchi_actors.ports import Attention, Finding, Judgment, Service, Setup
from nunchi_actors.ports.validators import must_be

from .gate import LocalGate, Threshold

_HIGHEST_THRESHOLD = 0.4  # Much above it, the default margin would widen the suppression anyway.


def _is_threshold(value: Any) -> bool:
    if isinstance(value, str):
        return value in ("default", "thrifty")
    return type(value) in (int, float) and 0 <= value <= _HIGHEST_THRESHOLD


_THRESHOLD = must_be(
    f'"default", "thrifty" or a number from 0 to {_HIGHEST_THRESHOLD}', _is_threshold
)


@frozen(kw_only=True)
class LocalSettings:
    threshold: Threshold = field(default="default", validator=_THRESHOLD)

    def build(self, setup: Setup, agent_id: str) -> LocalGate:
        return LocalGate(self.threshold)

    async def check(self, setup: Setup, agent_id: str) -> list[Finding]:
        self.build(setup, agent_id)
        return [Finding("ok", "attention local", f"threshold {self.threshold}; it needs no key")]

    def before(self, model: Attention) -> Attention:
        """Attention that asks the model only where the gate defers."""
        gate = LocalGate(self.threshold)
        return _GatedService(gate, model) if isinstance(model, Service) else _Gated(gate, model)


@frozen(eq=False)
class _Gated:
    gate: LocalGate
    model: Attention

    async def __call__(self, request: AttentionRequest) -> Judgment:
        judgment = await self.gate(request)
        return await self.model(request) if judgment.disposition == "DEFER" else judgment


class _GatedService(_Gated):
    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        assert isinstance(self.model, Service)
        await self.model.serve(task_status=task_status)
