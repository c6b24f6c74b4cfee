"""`participant_credential`, the warning at the start, and the checks of `doctor`."""

import json
import shlex

import pytest
import trio

from nunchi_actors.errors import BackendError
from nunchi_actors.participants.agent_cli import login
from nunchi_actors.participants.claude_code import ClaudeCodeAttentionSettings
from nunchi_actors.participants.claude_code import isolation as claude
from nunchi_actors.participants.codex import isolation as codex
from tests.agents.bench import program, turn_for, until
from tests.agents.provider import Refusal

LOGINS = {
    "claude-code": (
        ".credentials.json",
        {
            "claudeAiOauth": {
                "accessToken": "dummy-stored-login",
                "expiresAt": 4_000_000_000_000,
                "scopes": ["user:inference"],
            }
        },
    ),
    "codex": ("auth.json", {"OPENAI_API_KEY": "dummy-stored-login"}),
}


async def credential(bench, kind, **keys):
    probe = await bench.settings(kind, **keys).probe(bench.setup(), "vigil")
    return probe["participant_credential"]


@pytest.mark.heavy
async def test_the_credential_is_that_of_the_private_directory(bench, kind):
    assert await credential(bench, kind) == "authenticated"

    bench.without_keys()
    name, content = LOGINS[kind]
    own = bench.home / f".{kind.removesuffix('-code')}"
    own.mkdir()
    (own / name).write_text(json.dumps(content))
    bench.environ |= {"CLAUDE_CONFIG_DIR": str(own), "CODEX_HOME": str(own)}
    assert await credential(bench, kind) == "absent"
    assert await credential(bench, kind) == "absent", "asking must not change the answer"

    private = bench.state / f"{kind}-participant-config"
    assert {path.stat().st_mode & 0o777 for path in (private, bench.state)} == {0o700}
    (private / "settings.json").write_text("{}")
    assert await credential(bench, kind) == "logged-out"

    (private / name).write_text(json.dumps(content))
    assert await credential(bench, kind) == "authenticated"
    assert bench.provider.requests == []
    await bench.participant(kind)(turn_for())
    assert bench.request.headers["authorization"] == "Bearer dummy-stored-login"


@pytest.mark.heavy
async def test_a_login_that_codex_renews_during_a_run_is_kept(bench):
    driver = bench.participant("codex").driver
    await driver._command("login", "--with-api-key", stdin="dummy-renewed")
    assert "dummy-renewed" in (bench.state / "codex-participant-config/auth.json").read_text()


@pytest.mark.heavy
async def test_the_warning_gives_the_exact_remedy_and_the_service_runs_on(bench, nursery, caplog):
    bench.without_keys()
    bench.state = bench.directory / "my state"
    participant = bench.participant("claude-code")
    await nursery.start(participant.serve)
    with pytest.raises(BackendError, match="unauthorized") as caught:
        await participant(turn_for())

    private = shlex.quote(str(bench.state / "claude-code-participant-config"))
    remedy = f"CLAUDE_CONFIG_DIR={private} {shlex.quote(program('claude-code'))} auth login"
    assert caught.value.detail.endswith(remedy)
    await until(lambda: caplog.messages)
    assert caplog.messages[0].endswith(remedy)
    assert len(nursery.child_tasks) == 1


@pytest.mark.heavy
@pytest.mark.slow
async def test_doctor_finds_a_key_that_the_provider_refuses(bench, kind, monkeypatch):
    monkeypatch.setitem(claude.VARIABLES, "CLAUDE_CODE_MAX_RETRIES", "0")
    settings = bench.settings(kind)
    assert [f.status for f in await settings.check(bench.setup(), "vigil")] == ["ok", "ok"]
    bench.provider.will(*[Refusal(401, "revoked")] * 5)
    _, refused = await settings.check(bench.setup(), "vigil")
    assert refused.status == "failed"
    assert "revoked" in refused.detail
    variable = {"claude-code": "ANTHROPIC_API_KEY", "codex": "OPENAI_API_KEY"}[kind]
    for text in (refused.detail, refused.remedy):
        assert f"replace the key in {variable}" in text, "a login would change nothing"


@pytest.mark.heavy
async def test_doctor_says_when_the_only_key_is_withheld(bench):
    setup = bench.setup(model_secrets=frozenset({"ANTHROPIC_API_KEY"}))
    executable = program("claude-code")
    (finding,) = await ClaudeCodeAttentionSettings(executable=executable).check(setup, "vigil")
    assert finding.status == "failed"
    assert 'api_key_env = "ANTHROPIC_API_KEY"' in finding.remedy

    bench.provider.will({"disposition": "WAKE"})
    shared = ClaudeCodeAttentionSettings(executable=executable, api_key_env="ANTHROPIC_API_KEY")
    assert [finding.status for finding in await shared.check(setup, "vigil")] == ["ok", "ok"]


@pytest.mark.parametrize("script", ["exit 3", 'echo \'{"loggedIn": "yes"}\'; exit 2', "sleep 600"])
async def test_a_program_that_cannot_say_is_unknown(bench, kind, script, monkeypatch):
    monkeypatch.setattr(login, "_ANSWER_SECONDS", 0.2)
    executable = bench.script(f"#!/bin/sh\n{script}\n")
    assert await credential(bench, kind, executable=executable) == "unknown"


async def test_a_hanging_login_check_does_not_hold_up_the_start(bench, monkeypatch):
    monkeypatch.setattr(login, "_START_SECONDS", 0.05)
    monkeypatch.setattr(login, "_ANSWER_SECONDS", 3600)
    participant = bench.participant("codex", executable=bench.script("#!/bin/sh\nsleep 3600\n"))
    async with trio.open_nursery() as nursery:
        await nursery.start(participant.serve)
        assert len(nursery.child_tasks) == 1
        nursery.cancel_scope.cancel()


async def test_a_missing_program_is_unknown_and_doctor_says_how_to_install_it(bench, kind):
    assert await credential(bench, kind, executable="./missing") == "unknown"
    (finding,) = await bench.settings(kind, executable="./missing").check(bench.setup(), "vigil")
    assert finding.status == "failed"
    assert "npm install -g @" in finding.remedy


async def test_every_probe_field_follows_what_would_run(bench, kind, monkeypatch):
    async def probe(**keys):
        fields = await bench.settings(kind, executable="./missing", **keys).probe(
            bench.setup(), "a"
        )
        names = ("session_mode", "persistent_session", "participant_tools_enabled")
        return [fields[name] for name in names]

    assert await probe(api_key_env="NOT_SET") == ["persistent", True, False]
    monkeypatch.delitem(claude.FLAGS, "--tools")
    monkeypatch.delitem(codex.CONFIG, "features.shell_tool")
    assert await probe(session_mode="fresh") == ["fresh", False, True]
