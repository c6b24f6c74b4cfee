"""A scripted capability, and a policy that lets a scenario use any capability."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nunchi_actors.contract import Resource
from nunchi_actors.ports import (
    LOCAL_OPERATOR,
    Authorization,
    Capability,
    Delivery,
    Grant,
    Propose,
    Staged,
    Staging,
)

from .scripted import spin


def permit(
    directory: Path,
    *capabilities: Capability,
    needs_approval: bool = False,
    agent: str = "vigil",
    requester: str = "zoe",
    platform: str = "scripted",
    rooms: Iterable[str] = ("ops",),
    **settings: Any,
) -> Authorization:
    """Write `policy.json`, allowing every resource. The local operator is the approver."""
    rules = [
        {
            "requester_actor_id": requester,
            "capability": capability.name,
            "platform": platform,
            "room_id": room,
            "participant_id": agent,
            "resource_kind": capability.resource_kind,
            "resource_prefix": "",
            "direct_allow": not needs_approval,
            "impact": "low",
        }
        for room in rooms
        for capability in capabilities
    ]
    policy = {"policy_id": "test", "revision": "1", "approver_ids": [LOCAL_OPERATOR]}
    path = directory / "policy.json"
    path.touch(mode=0o600)
    path.write_text(json.dumps(policy | {"rules": rules}), encoding="utf-8")
    return Authorization(policy_path=path, capabilities=capabilities, **settings)


class ScriptedCapability:
    """Books a seat: `stage` reserves it, and `perform` fails if the reservation is gone."""

    def __init__(self, *, steps: int = 1) -> None:
        self.reserved: list[str] = []
        self.booked: list[str] = []
        self.capability = Capability(
            name="seat.book",
            description="Book a seat. The resource id is the seat.",
            resource_kind="seat",
            operation={"seat": "which seat"},
            resource_id=lambda operation: str(operation["seat"]),
            stage=self._stage,
            perform=self._perform,
        )
        self._steps = steps

    def proposal(self, origin_event_id: str, seat: str = "12a") -> Propose:
        return Propose(
            origin_event_id=origin_event_id,
            capability=self.capability.name,
            resource=Resource(kind="seat", id=seat),
            operation={"seat": seat},
        )

    async def _stage(self, staging: Staging) -> Staged:
        seat = staging.operation["seat"]
        self.reserved.append(seat)
        staging.held.callback(self.reserved.remove, seat)
        await spin(self._steps)
        return Staged(seat)

    async def _perform(self, grant: Grant) -> Delivery:
        await spin(self._steps)
        if grant.staged not in self.reserved:
            return Delivery(status="failed", detail="the reservation was released too early")
        self.booked.append(grant.staged)
        return Delivery(status="sent")
