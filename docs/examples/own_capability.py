"""A capability of your own, behind a policy and an approval. It needs no model and no network."""

import json
import tempfile
from pathlib import Path

import trio

import nunchi_actors as nunchi

POLICY = {
    "policy_id": "ops",
    "revision": "1",
    "approver_ids": ["ada"],
    "rules": [
        {
            "requester_actor_id": "zoe",
            "capability": "service.restart",
            "platform": "python",
            "room_id": "ops",
            "participant_id": "vigil",
            "resource_kind": "service",
            "resource_prefix": "staging",
        }
    ],
}


def service_named(operation):
    """What the operation really touches. Policy is matched against this."""
    if set(operation) != {"service"} or not isinstance(operation["service"], str):
        raise ValueError("it takes one key, service")
    return operation["service"]


async def restart(grant: nunchi.Grant) -> nunchi.Delivery:
    print(f"restarting {grant.operation['service']} for {grant.requester_id}")
    return nunchi.Delivery(status="sent", detail="it is up again")


RESTART = nunchi.Capability(
    name="service.restart",
    description="Restart a service. The resource id is its name.",
    resource_kind="service",
    operation={"service": "its name, such as staging/web"},
    resource_id=service_named,
    perform=restart,
)


async def speak(turn: nunchi.Turn) -> nunchi.Action | None:
    if turn.result:
        return nunchi.Say(text=f"{turn.result['resource']['id']}: {turn.result['detail']}")
    requests = [message for message in turn.new_messages if message.text.startswith("restart ")]
    if not requests:  # Other talk, a reaction or a join.
        return None
    asked = requests[-1]
    service = asked.text.split()[-1]
    return nunchi.Propose(
        origin_event_id=asked.id,
        capability="service.restart",
        resource=nunchi.Resource(kind="service", id=service),
        operation={"service": service},
    )


async def send(action: nunchi.Action) -> nunchi.Delivery:
    print(f"vigil says: {action.text}")
    return nunchi.Delivery(status="sent")


async def main(folder: Path) -> None:
    authorization = nunchi.Authorization(policy_path=folder / "policy.json", capabilities=[RESTART])
    agent = nunchi.Agent(id="vigil", participant=speak, authorization=authorization, manners=None)
    async with nunchi.open_runtime(folder / "state") as runtime:
        room = await runtime.join(agent, room="ops", send=send)
        for id, text in (("m1", "restart production/web"), ("m2", "restart staging/web")):
            await room.observe(nunchi.Message(id=id, author_id="zoe", text=text))
            await room.wait_idle()
        for approval in runtime.approvals():  # No rule covers production, so only one waits.
            print(f"waiting: {approval.capability} {json.dumps(approval.operation)}")
            await runtime.approve(approval.id, approver_id="ada")  # Once you know that it is ada.
        await room.wait_idle()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        policy = Path(name, "policy.json")
        policy.touch(mode=0o600)
        policy.write_text(json.dumps(POLICY))
        trio.run(main, Path(name))
