"""A journal with a row of every kind. `python -m tests.journal.sample` saves the newest format's.

Save one when a format is released, and never again: it stands for the files that users hold.
"""

import json
import sqlite3
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

import trio

import nunchi_actors as nunchi
from nunchi_actors.journal.sqlite.schema import APPLICATION_ID, MIGRATIONS
from tests.support.rooms import Scene

FORMATS = Path(__file__).with_name("formats")
FOREVER_DAYS = 365_000
RULE = {
    "requester_actor_id": "zoe",
    "capability": "service.restart",
    "platform": "python",
    "room_id": "ops",
    "participant_id": "vigil",
    "resource_kind": "service",
    "resource_id": "web",
    "direct_allow": True,
    "impact": "low",
}
RESTART = nunchi.Propose(
    origin_event_id="restart",
    capability="service.restart",
    resource=nunchi.Resource(kind="service", id="web"),
    operation={"service": "web"},
)


class Sessions:
    """A scene's participant, with a session for each turn."""

    def __init__(self, scene):
        self._scene = scene

    async def __call__(self, turn):
        turn.fork(f"after-{turn.wake.trigger_event_id}", "same", resumed=bool(turn.session))
        return await self._scene.speak(turn)

    def discard(self, session_id):
        pass

    def keep_only(self, session_ids):
        pass


@asynccontextmanager
async def seated(directory):
    async def restart(grant):
        return nunchi.Delivery(status="sent", detail="it is up again")

    capability = nunchi.Capability(
        name="service.restart",
        description="Restart a service.",
        resource_kind="service",
        operation={"service": "its name"},
        resource_id=lambda operation: operation["service"],
        perform=restart,
    )
    policy = directory / "policy.json"
    policy.touch(mode=0o600)
    policy.write_text(
        json.dumps({"policy_id": "ops", "revision": "1", "approver_ids": ["ada"], "rules": [RULE]})
    )
    scene = Scene()
    async with scene.open(
        directory,
        retention_days=FOREVER_DAYS,
        participant=Sessions(scene),
        limits=nunchi.Limits(snapshot_age_seconds=FOREVER_DAYS * 86_400),
        authorization=nunchi.Authorization(policy_path=policy, capabilities=[capability]),
    ):
        yield scene


async def record(directory):
    """The dump is taken during a send, as a killed process would leave the file."""
    async with seated(directory) as scene:
        room, log = scene.room, nunchi.Attachment(id="a", name="log.txt", url="http://localhost/a")
        await room.observe(
            nunchi.Message(id="old", author_id="zoe", text="café ☕"),
            actors={"zoe": nunchi.Actor(display_name="Zoë", kind="human")},
            attachments=[log],
            context_only=True,
        )
        await room.observe(nunchi.Message(id="gone", author_id="zoe", text="x"), context_only=True)
        await room.delete("gone")
        await room.edit(nunchi.Message(id="old", author_id="zoe", text="café, edited ☕"))
        room.gap("the connection dropped")
        await scene.turn("spoken")
        scene.action = RESTART
        await scene.turn("restart")
        scene.action = None
        await scene.turn("silent")
        scene.judgment = nunchi.Judgment(disposition="SUPPRESS", confidence=1, reasons=["noise"])
        await scene.turn("noise")
        await scene.runtime.pause(room="lobby")
        scene.judgment, scene.action = nunchi.Judgment(disposition="WAKE"), nunchi.Say(text="bye")
        sending, release = scene.hold("send")
        await scene.say("interrupted")
        await sending.wait()
        with closing(sqlite3.connect(directory / "journal.db")) as database:
            dump = list(database.iterdump())
        release.set()
    header = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {len(MIGRATIONS)};"
    return "\n".join([header, *dump, ""])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        script = trio.run(record, Path(folder))
    with open(FORMATS / f"{len(MIGRATIONS)}.sql", "x", encoding="utf-8") as file:
        file.write(script)
