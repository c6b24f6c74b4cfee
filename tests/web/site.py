"""The installed command with `--web`, on a scripted model that goes by a message's words."""

import json
import re
import threading
from contextlib import contextmanager

from tests.cli.stage import Stage, agent
from tests.support.model_server import ModelServer

NOISE = "small talk between two people"


def policy(*requesters, approvers=("local:operator",)):
    rule = {
        "capability": "workspace.file.write",
        "platform": "web",
        "room_id": "web-console",
        "participant_id": "vigil",
        "resource_kind": "workspace-file",
        "resource_prefix": "notes",
    }
    rules = [rule | {"requester_actor_id": requester} for requester in requesters]
    return {"policy_id": "test", "revision": "1", "approver_ids": approvers, "rules": rules}


def write_policy(directory, *requesters, **options):
    path = directory / "policy.json"
    path.write_text(json.dumps(policy(*requesters, **options)))
    path.chmod(0o600)
    return path


def proposal(origin_event_id, path, content):
    return {
        "kind": "privileged",
        "origin_event_id": origin_event_id,
        "capability": "workspace.file.write",
        "resource": {"kind": "workspace-file", "id": path},
        "operation": {"path": path, "content": content},
    }


class Site:
    """The agent wakes for its name. It can "repeat TEXT", "save TEXT" and "ponder"."""

    def __init__(self):
        self.pondering = threading.Event()
        self.released = threading.Event()

    def answer(self, request):
        snapshot = request.data.get("request") or request.data["wake"]
        trigger_id = snapshot["trigger_event_id"]
        [text] = (event["text"] for event in snapshot["events"] if event["id"] == trigger_id)
        if request.is_attention:
            if text.startswith("Vigil, "):
                return {"disposition": "WAKE", "reasons": [f"addressed: {text}"]}
            return {"disposition": "SUPPRESS", "confidence": 0.99, "reasons": [NOISE]}
        verb, _, rest = text.removeprefix("Vigil, ").partition(" ")
        if verb == "save":
            if snapshot["attention"]["source"] == "PREATTENTION_BYPASS":
                return {"kind": "message", "text": "It is saved."}
            return proposal(trigger_id, "notes/a.md", rest)
        if verb == "ponder":
            self.pondering.set()
            self.released.wait()
        return {"kind": "message", "text": rest or "Too late."}

    @contextmanager
    def serving(self, directory):
        with ModelServer(self.answer) as server:
            model = f'kind = "openai"\nmodel = "scripted"\nbase_url = "{server.openai_url}"\n'
            authorization = 'policy_path = "policy.json"\nworkspace_root = "workspace"\n'
            write_policy(directory, "zoe")
            vigil = agent(attention=model, participant=model, authorization=authorization)
            self.stage = Stage(directory, vigil)
            try:
                yield self
            finally:
                self.released.set()

    @contextmanager
    def running(self, port=0, **environment):
        with self.stage.start("run", "--web", "--web-port", port, env=environment) as self.process:
            self.process.wait_for_log("ready")
            url = re.search(r"http://\S+", self.process.stderr)[0]
            saved = (self.stage.directory / "state/console-links").read_text()
            links = dict(map(str.split, saved.splitlines()))  # A chosen token has none.
            self.operator_link, self.chat_link = links.get("operator", url), links.get("chat", url)
            self.port = int(re.search(r":(\d+)/", self.operator_link)[1])
            yield self
            self.released.set()
            self.process.stop()
