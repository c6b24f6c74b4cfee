"""Write state directories with a release, and keep what its own commands print about them.

Run this file with the Python of an environment that has the release installed, and give it a new
folder's name, such as the release's commit. Record a release once: it stands for what users hold.
It uses only public names, so that the tests can seat the same agent with today's code.
"""

import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import trio

import nunchi_actors as nunchi

FOREVER_DAYS = 365_000
ENDINGS = {"stopped": 0, "killed": -signal.SIGKILL}
COMMANDS = (
    "turns",
    "turns --json",
    "receipts --json",
    "receipts --json --authorization",
    "verify",
    *(f"why {id}" for id in ("edited", "deleted", "spoken", "restart-web", "noise", "unheard")),
    *(f"why {id}" for id in ("restart-database", "last")),
)


def rule(service, **fields):
    return {
        "requester_actor_id": "zoe",
        "capability": "service.restart",
        "platform": "python",
        "room_id": "ops",
        "participant_id": "vigil",
        "resource_kind": "service",
        "resource_id": service,
        **fields,
    }


POLICY = {
    "policy_id": "ops",
    "revision": "1",
    "approver_ids": ["ada"],
    "rules": [rule("web", direct_allow=True, impact="low"), rule("database")],
}


class Vigil:
    """An agent that keeps a session, does as a message's text says, and notes what it did."""

    def __init__(self):
        self.turns, self.sent, self.restarted, self.kept = [], [], [], None
        self.dies_sending = False

    async def judge(self, request):
        if request.trigger_event_id == "noise":
            return nunchi.Judgment(disposition="SUPPRESS", confidence=1, reasons=["small talk"])
        return nunchi.Judgment(disposition="WAKE")

    async def __call__(self, turn):
        self.turns.append(turn)
        trigger = turn.wake.trigger_event_id
        turn.fork(f"after-{trigger}", "same", resumed=bool(turn.session))
        text = next(event.text for event in turn.wake.events if event.id == trigger)
        if text.startswith("restart-"):
            service = text.removeprefix("restart-")
            return nunchi.Propose(
                origin_event_id=text,
                capability="service.restart",
                resource=nunchi.Resource(kind="service", id=service),
                operation={"service": service},
            )
        return None if text == "hush" else nunchi.Say(text=f"You said: {text}")

    def discard(self, session_id):
        pass

    def keep_only(self, session_ids):
        self.kept = set(session_ids)

    async def send(self, action):
        if self.dies_sending:
            os.kill(os.getpid(), signal.SIGKILL)
        self.sent.append(action.text)
        return nunchi.Delivery(status="sent")

    async def restart(self, grant):
        self.restarted.append(grant.operation["service"])
        return nunchi.Delivery(status="sent", detail="it is up again")

    async def hear(self, id, text=None, room="ops"):
        message = nunchi.Message(id=id, author_id="zoe", text=text or id)
        actors = {"zoe": nunchi.Actor(display_name="Zoë", kind="human")}
        await self.rooms[room].observe(message, actors=actors)
        await self.rooms[room].wait_idle()

    @asynccontextmanager
    async def seated(self, state):
        policy = state.with_name("policy.json")
        policy.touch(mode=0o600)
        policy.write_text(json.dumps(POLICY))
        capability = nunchi.Capability(
            name="service.restart",
            description="Restart a service.",
            resource_kind="service",
            operation={"service": "its name"},
            resource_id=lambda operation: operation["service"],
            perform=self.restart,
        )
        agent = nunchi.Agent(
            id="vigil",
            instructions="Be brief.",
            attention=self.judge,
            participant=self,
            manners=None,
            limits=nunchi.Limits(snapshot_age_seconds=FOREVER_DAYS * 86_400),
            authorization=nunchi.Authorization(policy_path=policy, capabilities=[capability]),
        )
        async with nunchi.open_runtime(state, retention_days=FOREVER_DAYS) as self.runtime:
            self.rooms = {
                room: await self.runtime.join(agent, room=room, send=self.send)
                for room in ("ops", "lobby")
            }
            yield self


async def converse(state, ending):
    async with Vigil().seated(state) as vigil:
        ops = vigil.rooms["ops"]
        for id, text in (("edited", "café"), ("deleted", "hunter2")):
            await ops.observe(nunchi.Message(id=id, author_id="zoe", text=text), context_only=True)
        await ops.delete("deleted")
        await ops.edit(nunchi.Message(id="edited", author_id="zoe", text="café, edited ☕"))
        await ops.wait_idle()
        for id in ("spoken", "restart-web", "noise", "restart-database", "hush"):
            await vigil.hear(id)
        assert len(vigil.runtime.approvals()) == 1
        await vigil.runtime.pause(room="lobby")
        await vigil.hear("unheard", room="lobby")
        vigil.dies_sending = ending == "killed"
        await vigil.hear("last")


def printed(directory, command):
    """What the command beside this Python prints about `directory`/state."""
    program = Path(sys.executable).with_name("nunchi-trio")
    environment = {"HOME": str(directory), "LANG": "C.UTF-8", "TZ": "UTC", "COLUMNS": "200"}
    arguments = [program, *command.split(), "--state-directory", "state"]
    done = subprocess.run(
        arguments, cwd=directory, env=environment, capture_output=True, encoding="utf-8", check=True
    )
    return done.stdout.splitlines()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def record(folder):
    folder.mkdir()
    for ending, code in ENDINGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            state = Path(scratch, "state")
            child = subprocess.run([sys.executable, __file__, state, ending], check=False)
            assert child.returncode == code
            with tarfile.open(folder / f"{ending}.tar.xz", "w:xz") as archive:
                archive.add(state, "state", filter=anonymous)
            outputs = {command: printed(state.parent, command) for command in COMMANDS}
        text = json.dumps(outputs, indent=1, ensure_ascii=False)
        (folder / f"{ending}.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        trio.run(converse, Path(sys.argv[1]), sys.argv[2])
    else:
        record(Path(__file__).with_name(sys.argv[1]))
