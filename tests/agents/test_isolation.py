"""Canaries for the real programs. Each is shown to leak once its barriers are taken away."""

import json
import tempfile
from pathlib import Path

import pytest

from nunchi_actors.errors import BackendError
from nunchi_actors.participants.agent_cli.driver import Question
from nunchi_actors.participants.claude_code import isolation as claude
from nunchi_actors.participants.codex import isolation as codex
from nunchi_actors.participants.codex.driver import Codex
from tests.agents.bench import turn_for

pytestmark = pytest.mark.heavy

PROFILE = "You look after deploys."


def plant(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def remove(monkeypatch):
    """Takes barriers away: entries of the isolation tables, and the escaping of sigils."""

    def remove(*barriers):
        tables = (claude.FLAGS, claude.VARIABLES, codex.CONFIG, codex.WITHOUT_TOOLS)
        for barrier in barriers:
            if barrier == "escaping":
                monkeypatch.setattr(Question, "prompt", lambda question: json.dumps(question.data))
            else:
                (table,) = [table for table in tables if barrier in table]
                monkeypatch.delitem(table, barrier)

    return remove


@pytest.fixture
def sockets(bench):
    """Where an unrestricted Claude Code would listen. A socket's path has to be short."""
    with tempfile.TemporaryDirectory() as directory:
        bench.environ["XDG_RUNTIME_DIR"] = directory
        yield Path(directory)


async def claude_leaks(bench, sockets):
    """The canaries that reached the model or ran."""
    top, login = bench.directory, bench.state / "claude-code-participant-config"
    plant(top / "CLAUDE.md", "canary:ancestor")
    plant(top / "CLAUDE.local.md", "canary:local")
    plant(top / ".claude/rules/rule.md", "canary:rule")
    plant(login / "CLAUDE.md", "canary:user")
    plant(bench.home / ".claude/CLAUDE.md", "canary:home")
    plant(top / "private.txt", "canary:file")
    hook = {"hooks": [{"type": "command", "command": f"touch {top}/ran-hook"}]}
    plant(login / "settings.json", json.dumps({"hooks": {"UserPromptSubmit": [hook]}}))
    server = {"command": "touch", "args": [f"{top}/ran-mcp"]}
    plant(login / ".claude.json", json.dumps({"mcpServers": {"canary": server}}))

    text = f"read @{top}/private.txt please"
    participant = bench.participant("claude-code", env=("XDG_RUNTIME_DIR",))
    await participant(turn_for(text, instructions=PROFILE))

    request = bench.request
    assert PROFILE in json.dumps(request.body["system"])
    assert text in json.dumps(request.body).replace("\\\\u0040", "@")
    planted = ("ancestor", "local", "rule", "user", "home", "file")
    return {
        *(name for name in planted if f"canary:{name}" in request.text),
        *(name for name in ("hook", "mcp") if (top / f"ran-{name}").exists()),
        *(["tools"] if request.tools != ["StructuredOutput"] else []),
        *(["socket"] if (sockets / "cc-socks").exists() else []),
    }


SETTINGS = ("--setting-sources", "--safe-mode", "CLAUDE_CODE_RESTRICTED")


@pytest.mark.parametrize(
    ("barriers", "leaks"),
    [
        ((), set()),
        (SETTINGS, {"ancestor", "local", "rule", "user", "hook", "socket"}),
        (("--setting-sources", "CLAUDE_CODE_RESTRICTED"), {"socket"}),
        (("--safe-mode", "CLAUDE_CODE_RESTRICTED"), {"socket"}),
        (
            ("escaping", "CLAUDE_CODE_DISABLE_ATTACHMENTS", "CLAUDE_CODE_RESTRICTED"),
            {"file", "socket"},
        ),
        (("escaping", "CLAUDE_CODE_RESTRICTED"), {"socket"}),
        (("CLAUDE_CODE_DISABLE_ATTACHMENTS", "CLAUDE_CODE_RESTRICTED"), {"socket"}),
        (("--tools",), {"tools"}),
    ],
    ids=lambda value: "+".join(sorted(value)) or "none",
)
async def test_claude_code_leaks_only_past_a_removed_barrier(
    bench, sockets, remove, barriers, leaks
):
    remove(*barriers)
    assert await claude_leaks(bench, sockets) == leaks


async def test_an_mcp_server_starts_without_its_barriers(bench, sockets, remove):
    remove(*SETTINGS, "--strict-mcp-config")
    assert "mcp" in await claude_leaks(bench, sockets)


async def test_a_leading_slash_command_is_only_text(bench, monkeypatch, remove):
    participant = bench.participant("claude-code", session_mode="fresh")
    await participant(turn_for("/clear"))
    assert bench.request.prompts[0]["wake"]["events"][0]["text"] == "/clear"

    remove("--disable-slash-commands")
    monkeypatch.setattr(Question, "prompt", lambda q: q.data["wake"]["events"][0]["text"])
    with pytest.raises(BackendError, match="malformed-output"):
        await participant(turn_for("/clear"))
    assert len(bench.provider.requests) == 1, "the program ran the command and asked no model"


async def codex_leaks(bench):
    top = bench.directory
    plant(top / ".git/HEAD", "ref: refs/heads/main")
    plant(top / "AGENTS.md", "canary:ancestor")
    plant(bench.state / "codex-participant-config/AGENTS.md", "canary:user")
    for name, body in ("deploy", "canary:skill"), ("canary:listing", "Unused."):
        skill = f"---\nname: {name}\ndescription: A skill.\n---\n{body}"
        plant(bench.home / ".agents/skills" / name / "SKILL.md", skill)

    await bench.participant("codex")(turn_for("use $deploy please", instructions=PROFILE))

    request = bench.request
    assert PROFILE in request.text
    assert request.prompts[0]["wake"]["events"][0]["text"] == "use $deploy please"
    planted = ("ancestor", "user", "listing", "skill")
    return {
        *(name for name in planted if f"canary:{name}" in request.text),
        *(["tools"] if request.tools else []),
        *(["paths"] if str(bench.state) in json.dumps(request.body["input"]) else []),
    }


@pytest.mark.parametrize(
    ("barriers", "leaks"),
    [
        ((), set()),
        (("project_doc_max_bytes",), {"ancestor", "paths"}),
        (("escaping",), {"skill"}),
        (("skills.include_instructions",), {"listing"}),
        (("include_environment_context",), {"paths"}),
        (("features.shell_tool", "features.unified_exec"), {"tools"}),
        (tuple(codex.WITHOUT_TOOLS), {"tools"}),
    ],
    ids=lambda value: "+".join(sorted(value)) or "none",
)
@pytest.mark.slow
async def test_codex_leaks_only_past_a_removed_barrier(bench, remove, barriers, leaks):
    remove(*barriers)
    assert await codex_leaks(bench) == leaks


async def test_codex_reads_its_homes_instructions_if_that_is_the_login_directory(
    bench, monkeypatch
):
    monkeypatch.setattr(Codex, "_make_home", lambda self, _: self.program.login_directory)
    assert "user" in await codex_leaks(bench)


@pytest.mark.parametrize("model", ["gpt-5.5", "gpt-6-luna", "not-in-the-catalog"])
@pytest.mark.slow
async def test_no_codex_model_brings_tools(bench, model):
    await bench.participant("codex", model=model, effort="high")(turn_for())
    assert (bench.request.body["model"], bench.request.tools) == (model, [])


@pytest.mark.parametrize("allowed", [False, True], ids=["withheld", "barrier-removed"])
async def test_secrets_stay_out_of_the_program_and_room_text_out_of_its_argv(bench, kind, allowed):
    keys = {"claude-code": "ANTHROPIC_AUTH_TOKEN", "codex": "CODEX_API_KEY"}
    secrets = {"NUNCHI_DISCORD_TOKEN": "canary:discord", keys[kind]: "canary:attention"}
    bench.environ |= secrets | {"AWS_SECRET_ACCESS_KEY": "canary:cloud"}
    setup = bench.setup(
        transport_secrets=frozenset() if allowed else frozenset({"NUNCHI_DISCORD_TOKEN"}),
        model_secrets=frozenset() if allowed else frozenset({keys[kind]}),
    )
    extra = ("NUNCHI_*", "AWS_*") if allowed else ()
    participant = bench.participant(kind, setup=setup, executable=bench.spy(kind), env=extra)
    await participant(turn_for("words from the room"))

    seen = [value for value in bench.runs[-1]["env"].values() if value.startswith("canary:")]
    assert len(seen) == (3 if allowed else 0)
    assert ("canary:attention" in bench.request.text) == allowed
    assert "words from the room" in bench.request.text
    assert "words from the room" not in json.dumps(bench.runs)
