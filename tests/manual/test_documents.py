"""The manual's TOML and JSON go to what reads them, or are compared with what writes them."""

import hashlib
import json
import tomllib

import trio

import nunchi_actors as nunchi
from nunchi_actors.config import from_document
from nunchi_actors.models.answers import parse_judgment
from nunchi_actors.testing import (
    ScriptedAttention,
    ScriptedTransport,
    message,
    open_world,
    scripted_agent,
)
from nunchi_actors.transports.discord import invite_url
from nunchi_actors.transports.lines import Seat
from nunchi_actors.transports.websocket import Address, WebSocketTransport
from tests.manual.pages import examples
from tests.manual.shell import SCENE, agent_on
from tests.support.command import Cli
from tests.support.model_server import ModelServer
from tests.web.clients import connect

AGENT = {"id": "vigil", "participant": {"kind": "embedded"}}


@examples("toml", lacking=SCENE)
def test_a_configuration_loads(example, tmp_path):
    document = tomllib.loads(example.text)
    agents = document.get("agents", {})
    if isinstance(agents, dict):  # A few tables, to add to an agent.
        document["agents"] = [AGENT | agents]
    assert from_document(document, tmp_path).agents


@examples("toml", SCENE)
def test_a_scene_is_played_and_passed(example, tmp_path):
    (tmp_path / "scene.toml").write_text(example.text)
    with ModelServer({"kind": "message", "text": "Oslo."}) as model:
        cli = Cli(tmp_path)
        cli.configure(agent_on(model))
        cli.run("scenes", "scene.toml")  # It exits with 1 unless the scene passes.
    assert "Norway" in json.dumps(model.requests[-1].data)


@examples("json", '"profile_id"')
def test_a_profile_loads(example, tmp_path):
    (tmp_path / "profile.json").write_text(example.text)
    profile = json.loads(example.text)
    pin = {"path": "profile.json", "sha256": hashlib.sha256(example.text.encode()).hexdigest()}
    table = AGENT | {"id": profile["participant_id"], "profile": pin}
    [agent] = from_document({"agents": [table]}, tmp_path).agents
    assert agent.instructions == profile["instructions"]


@examples("json", '"policy_id"')
async def test_the_policy_allows_notes_at_once_and_the_rest_with_approval(example, tmp_path):
    (tmp_path / "policy.json").touch(mode=0o600)
    (tmp_path / "policy.json").write_text(example.text)
    (tmp_path / "workspace").mkdir(mode=0o700)

    async def write(turn):
        path = turn.wake.events[-1].text
        return nunchi.Propose(
            origin_event_id=turn.wake.trigger_event_id,
            capability="workspace.file.write",
            resource=nunchi.Resource(kind="workspace-file", id=path),
            operation={"path": path, "content": "noted"},
        )

    authorization = nunchi.workspace_authorization(tmp_path / "policy.json", tmp_path / "workspace")
    async with nunchi.open_runtime(tmp_path / "state") as runtime:
        chat = ScriptedTransport(
            scripted_agent(write, authorization=authorization, limits=nunchi.Limits())
        )
        chat.name = "stdio"
        await runtime.attach(chat)
        for number, path in enumerate(["notes/a.md", "plan.md"]):
            await chat.say("main", f"m{number}", path)
            await runtime.wait_idle()
        assert [waiting.operation["path"] for waiting in runtime.approvals()] == ["plan.md"]
    assert [file.name for file in (tmp_path / "workspace").rglob("*.md")] == ["a.md"]


@examples("json", '^{"disposition"')
def test_a_judgment_is_understood_in_full(example):
    shown, judgment = json.loads(example.text), parse_judgment(example.text)
    assert judgment.disposition == shown["disposition"]
    assert [key for key in shown if not getattr(judgment, key)] == []


@examples("json", '"own_recent_turns"')
async def test_the_facts_are_those_that_attention_gets(example, autojump_clock):
    judge = ScriptedAttention()
    async with open_world() as world:
        agent = scripted_agent(attention=judge, manners=nunchi.Manners())
        await world.runtime.attach(chat := ScriptedTransport(agent, echoes=True))
        await chat.say("ops", "m1")
        await world.quiet()
        await trio.sleep(60)
        await chat.say("ops", message("m2", author_id="sam"))
        await world.quiet()
    assert judge.requests[-1].facts == json.loads(example.text)


@examples("json", '"kind": "error"')
async def test_a_websocket_client_is_told_of_its_bad_frame(example, tmp_path):
    shown, token = json.loads(example.text), "t" * 32
    transport = WebSocketTransport([Seat(scripted_agent())], token=token, address=Address(port=0))
    async with nunchi.open_runtime(tmp_path) as runtime:
        await runtime.attach(transport)
        async with connect(f"{transport.url}?errors=1", token) as client:
            await client.send(*[{"author": "zoe", "text": "hi"}] * (shown["frame"] - 1))
            await client.send({"room": shown["room"], "id": shown["id"], "author": "zoe"})
            assert await client.next(lambda told: told["kind"] == "error") == shown


@examples("text", "oauth2/authorize")
def test_the_invite_link_is_the_real_one(example):
    assert example.text.strip() == invite_url(1).replace("=1&", "=APPLICATION_ID&")
