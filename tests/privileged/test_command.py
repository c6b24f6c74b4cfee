"""The installed command, with a scripted model, on stdio or the Discord stand-in."""

import hashlib
import json
import signal
import sqlite3
from contextlib import closing, contextmanager

import pytest

from nunchi_actors.journal import open_reader
from nunchi_actors.journal.sqlite import JOURNAL_NAME
from nunchi_actors.ports import action_document
from nunchi_actors.testing.discord import discord_in_thread
from tests.privileged.bench import DIRECT, SAVE, files_in, proposal, rule, save_policy, steps
from tests.privileged.test_docs import blocks
from tests.support.command import Cli
from tests.support.model_server import ModelServer

CONFIGURATION = """
state_directory = "state"
[[agents]]
id = "vigil"
read_attachments = "text"
transport = {{ {transport} }}
attention = {{ kind = "off" }}
participant = {{ kind = "openai", model = "m", base_url = "{url}" }}
manners = false
"""

# As `sitecustomize`, this holds the intent or the rename back until a file named `go` exists.
SLOW_DISK = """
import os, sqlite3, sys, time

def hold(step, is_due):
    if is_due and step == os.environ["SLOW_STEP"]:
        os.write(2, b"the disk is slow\\n")
        while not os.path.exists("go"):
            time.sleep(0.01)

def connect(*arguments, real=sqlite3.connect, **options):
    database = real(*arguments, **options)
    database.set_trace_callback(lambda sql: hold("intent", "INTO effects" in sql))
    return database

sqlite3.connect = connect
sys.addaudithook(lambda event, of: hold("rename", event == "os.rename" and ".nunchi-" in str(of)))
"""


def obey(request):
    """A model that proposes whatever the newest message spells out, and reports results."""
    if result := request.data.get("result"):
        return {"kind": "message", "text": f"{result['resource']['id']}: {result['status']}"}
    wake = request.data["wake"]
    [asked] = (event for event in wake["events"] if event["id"] == wake["trigger_event_id"])
    fields = json.loads(asked["text"].splitlines()[0])
    return action_document(proposal(**{"origin": asked["id"]} | fields))


class Office(Cli):
    def __init__(self, directory, model):
        super().__init__(directory)
        self.model, self.policy = model, directory / "policy.json"
        self.set_up()

    def set_up(self, transport='kind = "stdio"', more=""):
        head = CONFIGURATION.format(transport=transport, url=self.model.openai_url)
        self.configure(head + blocks("toml")[0] + more)

    def allow(self, *rules, **changes):
        here = {"platform": "stdio", "room_id": "main"}
        save_policy(self.policy, *(rule(**here | fields) for fields in rules), **changes)

    @property
    def files(self):
        return files_in(self.directory / "workspace")

    def ask(self, process, id, outcome, author="zoe", **fields):
        process.send({"id": id, "author": author, "text": json.dumps(fields)})
        process.wait_for_log(f"on {id}: {outcome}")

    @contextmanager
    def held_at(self, step):
        """A run whose first write has got as far as that step."""
        (self.home / "sitecustomize.py").write_text(SLOW_DISK)
        with self.start("run", env={"PYTHONPATH": str(self.home), "SLOW_STEP": step}) as process:
            process.send({"id": "m1", "author": "zoe", "text": "{}"})
            process.wait_for_log("the disk is slow")
            yield process

    def go_on(self, process, expect=0):
        (self.directory / "go").touch()
        process.finish(expect)

    def waiting(self):
        return [row["id"] for row in self.run("approvals", "--json").rows]

    def outcomes(self):
        with open_reader(self.directory / "state") as reader:
            return [turn.outcome for turn in reader.turns() if turn.action_kind == "privileged"]


@pytest.fixture
def office(tmp_path, published_schema):
    with ModelServer(obey) as model:
        yield (office := Office(tmp_path, model))
    office.run("verify")
    with open_reader(tmp_path / "state") as reader:
        for record in reader.authorization() if published_schema else ():
            published_schema.validate(record)


def test_the_manuals_policy_allows_denies_and_is_revoked_with_no_restart(office):
    office.policy.touch(mode=0o600)
    office.policy.write_text(blocks("json")[0])
    with office.start("run") as process:
        office.ask(process, "allowed", "sent")
        office.ask(process, "replayed", "denied", origin="allowed")
        office.ask(process, "mutated", "denied", path="b.md", resource="notes/b.md")
        office.ask(process, "stranger", "denied", author="sam", path="notes/c.md")
        (office.directory / "workspace/notes/out").symlink_to(office.home)
        office.ask(process, "escape", "failed", path="notes/out/d.md")
        office.ask(process, "elsewhere", "awaiting-approval", path="e.md")
        office.allow({**DIRECT, "revoked": True})
        office.ask(process, "revoked", "denied", path="notes/f.md")
        office.allow({**DIRECT, "expires_at": "2001-01-01T00:00:00Z"})
        office.ask(process, "expired", "denied", path="notes/g.md")
        told = [row["text"] for row in process.finish().rows]
    assert told == [
        *("notes/a.md: sent", "notes/a.md: denied", "notes/b.md: denied", "notes/c.md: denied"),
        *("notes/out/d.md: failed", "notes/f.md: denied", "notes/g.md: denied"),
    ]
    assert (office.files, files_in(office.home)) == ({"notes/a.md": b"hello\n"}, {})
    decisions = [record for record in office.receipts("--authorization") if "reason" in record]
    assert steps(decisions) == [
        *("policy-allow", "replay", "binding-mismatch", "unauthorized", "policy-allow"),
        *("approval-required", "revoked", "expired"),
    ]


@pytest.mark.slow
def test_approvals_over_the_control_socket(office):
    office.allow({}, {"resource_prefix": "drafts"})
    with office.start("run") as process:
        office.ask(process, "m1", "awaiting-approval", content="é\x1b[2K\n")
        office.ask(process, "m2", "awaiting-approval", path="drafts/revoked.md")
        office.ask(process, "m3", "awaiting-approval", path="notes/stopped.md")
        wanted, revoked, stopped = office.waiting()
        assert office.files == {}
        office.run("approve", wanted)
        assert process.wait_for(lambda: process.rows)[0]["text"] == "notes/a.md: sent"
        assert "already answered" in office.run("approve", wanted, expect=1).stderr

        office.allow({}, {"resource_prefix": "drafts", "revoked": True})
        assert "revoked" in office.run("approve", revoked, expect=1).stderr

        office.allow({}, approver_ids=["ada"])
        office.ask(process, "m4", "awaiting-approval", path="notes/not-yours.md")
        assert "approver_ids" in office.run("approve", office.waiting()[1], expect=1).stderr

        process.send({"control": "stop"})
        process.wait_for_log("on m3: cancelled")
        assert "cancelled" in office.run("approve", stopped, expect=1).stderr
        assert [row["text"] for row in process.finish().rows[1:]] == ["drafts/revoked.md: denied"]
    assert office.files == {"notes/a.md": "é\x1b[2K\n".encode()}
    assert office.outcomes() == ["sent", "denied", "cancelled", "cancelled"]


@pytest.mark.slow
def test_a_proposal_survives_neither_a_kill_nor_its_expiry(office):
    office.allow({})
    with office.start("run") as process:
        office.ask(process, "m1", "awaiting-approval")
        [before_the_kill] = office.waiting()
        process.stop(signal.SIGKILL, expect=None)
    office.set_up(more="approval_seconds = 0.1\n")
    with office.start("run") as process:
        office.ask(process, "m2", "timed-out")
        with open_reader(office.directory / "state") as reader:
            expired = list(reader.authorization())[-1]["approval_challenge_id"]
        assert "no such proposal" in office.run("approve", before_the_kill, expect=1).stderr
        assert "proposal expired" in office.run("approve", expired, expect=1).stderr
        process.finish()
    assert office.files == {}


@pytest.mark.slow
def test_an_approval_has_no_effect_while_the_journal_cannot_be_written(office):
    office.allow({})
    with office.start("run") as process:
        office.ask(process, "m1", "awaiting-approval")
        [waiting] = office.waiting()
        with closing(sqlite3.connect(office.directory / "state" / JOURNAL_NAME)) as database:
            database.execute(
                "CREATE TRIGGER full BEFORE INSERT ON effects"
                " BEGIN SELECT raise(ABORT, 'the disk is full'); END"
            )
            assert "cannot write the journal" in office.run("approve", waiting, expect=1).stderr
            database.execute("DROP TRIGGER full")
        process.finish()
    assert (office.files, office.outcomes()) == ({}, ["error"])


@pytest.mark.slow
def test_a_stop_between_the_intent_and_the_commit_point_writes_nothing(office):
    office.allow(DIRECT)
    with office.held_at("intent") as process:
        process.send({"control": "stop"}, "not JSON")
        process.wait_for_log("line 3")  # So the line before it has been dealt with.
        office.go_on(process)
    assert (office.files, office.outcomes()) == ({}, ["cancelled"])


@pytest.mark.parametrize(
    ("upset", "outcome"), [("stop", "sent"), ("drift", "unknown"), ("kill", "unknown")]
)
@pytest.mark.slow
def test_past_the_commit_point_a_write_is_finished_or_unknown(office, upset, outcome):
    office.allow(DIRECT)
    with office.held_at("rename") as process:
        if upset == "stop":
            office.run("stop")
        elif upset == "drift":
            (office.directory / "workspace/notes").rename(office.directory / "workspace/moved")
        else:
            process.stop(signal.SIGKILL, expect=None)
        office.go_on(process, expect=-signal.SIGKILL if upset == "kill" else 0)
    with office.start("run") as process:
        office.ask(process, "m2", "denied", origin="m1")
        if outcome == "unknown":
            office.ask(process, "m3", "awaiting-approval")
            assert office.run("approvals", "--json").rows[0]["duplicate_risk"]
        process.finish()
    assert office.outcomes()[0] == outcome
    assert ("notes/a.md" in office.files, "moved/a.md" in office.files) == (upset == "stop", False)


@pytest.mark.slow
def test_a_discord_attachment_is_read_shown_to_its_approver_and_saved(office):
    data = "café,7\r\n".encode()
    with discord_in_thread() as discord:
        ada, channel = discord.add_user("ada"), discord.channel.id
        office.set_up(f'kind = "discord", rooms = ["{channel}"]')
        here = {"platform": "discord", "room_id": channel, "capability": SAVE}
        office.allow(
            here | {"requester_actor_id": discord.user.actor_id}, approver_ids=[ada.actor_id]
        )
        with office.start("run", env=discord.environment()) as process:
            process.wait_for_log("connected to Discord")
            asked = {"capability": SAVE, "path": "notes/menu.csv", "attachment_id": "menu.csv"}
            discord.say(json.dumps(asked), files={"menu.csv": data})
            [card] = process.wait_for(lambda: discord.posts)
            assert hashlib.sha256(data).hexdigest() in card.content
            assert office.files == {}
            discord.press(card, "Approve", user=ada)
            assert process.wait_for(lambda: discord.posts[1:])[0].content == "notes/menu.csv: sent"
            process.stop()
    assert office.files == {"notes/menu.csv": data}
    assert office.model.requests[0].data["files"][0]["text"] == data.decode()
