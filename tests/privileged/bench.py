"""An agent with both capabilities, a policy file and a workspace, all in one temporary folder."""

import json
from contextlib import asynccontextmanager

import trio

import nunchi_actors as nunchi
from nunchi_actors.capabilities.fetching import Fetcher
from nunchi_actors.capabilities.saving import attachment_save
from nunchi_actors.capabilities.workspace import Workspace, file_write
from tests.support.rooms import Scene

WRITE, SAVE = "workspace.file.write", "room.attachment.save"
DIRECT = {"direct_allow": True, "impact": "low"}


def rule(**changes):
    """Lets zoe ask for writes under notes/, with approval. None leaves a key out."""
    fields = {
        "requester_actor_id": "zoe",
        "capability": WRITE,
        "platform": "python",
        "room_id": "ops",
        "participant_id": "vigil",
        "resource_kind": "workspace-file",
        "resource_prefix": "notes",
    }
    return {key: value for key, value in (fields | changes).items() if value is not None}


def policy(*rules, **changes):
    head = {"policy_id": "team", "revision": "1", "approver_ids": ["local:operator", "ada"]}
    return head | {"rules": list(rules)} | changes


def save_policy(path, *rules, **changes):
    path.write_text(json.dumps(policy(*rules, **changes)))
    path.chmod(0o600)


def proposal(origin="m1", path="notes/a.md", *, capability=WRITE, resource=None, **operation):
    if capability == WRITE:
        operation = {"content": "hello\n"} | operation
    return nunchi.Propose(
        origin_event_id=origin,
        capability=capability,
        resource=nunchi.Resource(kind="workspace-file", id=resource or path),
        operation={"path": path, **operation},
    )


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def steps(records):
    """Authorization records in short: a decision is its reason, and any other its kind."""
    return [record.get("reason", record["kind"]) for record in records]


class Bench(Scene):
    def __init__(self, folder):
        super().__init__()
        self.state, self.root = folder / "state", folder / "workspace"
        self.policy_path = folder / "policy.json"
        self.fetcher = Fetcher()
        self.action = None
        self.allow(rule())

    def allow(self, *rules, **changes):
        save_policy(self.policy_path, *rules, **changes)

    @property
    def files(self):
        return files_in(self.root)

    @property
    def last(self):
        return self.records[-1]

    @asynccontextmanager
    async def running(self, *own, send=None, read_attachments=None, **settings):
        is_simulated = hasattr(trio.lowlevel.current_clock(), "autojump_threshold")
        self.workspace = Workspace(self.root, threaded=not is_simulated)
        built_in = [file_write(self.workspace), attachment_save(self.workspace, self.fetcher)]
        authorization = nunchi.Authorization(
            policy_path=self.policy_path, capabilities=[*built_in, *own], **settings
        )
        async with self.open(
            self.state, send=send, authorization=authorization, read_attachments=read_attachments
        ):
            yield self

    def will(self, action):
        """The agent does this in its next turn, and is silent after that."""

        async def once(turn):
            self.action = None
            return action

        self.action = once

    async def ask(self, id, action=None, **fields):
        """A message, and the agent's proposal in answer. Returns the turn's record."""
        self.will(action or proposal(id))
        await self.turn(id, "please write it down", **fields)
        return self.last

    async def waiting(self, id, action=None):
        record = await self.ask(id, action)
        assert record.outcome == "awaiting-approval", record.detail
        return self.runtime.approvals()[-1]

    def authorization(self):
        with nunchi.open_reader(self.state) as reader:
            return list(reader.authorization())

    def audits(self, kind):
        with nunchi.open_reader(self.state) as reader:
            return [audit.detail for audit in reader.audits() if audit.kind == kind]

    def journalled_outcomes(self):
        with nunchi.open_reader(self.state) as reader:
            return [turn.outcome for turn in reader.turns()]
