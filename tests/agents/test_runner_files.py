"""The original runner's files, from a Discord message through the real `claude` and back."""

import json

import pytest

from nunchi_actors.testing.discord import discord_in_thread
from tests.agents.bench import program
from tests.agents.test_login import LOGINS
from tests.config.test_runner_files import PROFILE, write
from tests.support.command import Cli
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.heavy


@pytest.mark.slow
def test_the_runners_files_and_login_work_unchanged(bench):
    bench.without_keys()
    login = bench.state / "claude-code-participant-config"
    login.mkdir(parents=True)
    name, content = LOGINS["claude-code"]
    (login / name).write_text(json.dumps(content))
    (bench.directory / "bin/claude").symlink_to(bench.spy("claude-code"))
    secrets = {"NUNCHI_ATTENTION_API_KEY": "dummy-attention-key", "OUT_KEY": "dummy-output-key"}

    with discord_in_thread() as discord, ModelServer({"disposition": "WAKE"}) as attention:
        actor_id, room_id = f"discord:actor:{discord.bot.id}", discord.channel.id
        changes = {
            "binding.actor_id": actor_id,
            "binding.room_id": room_id,
            "binding.continuity_scope_id": f"discord:channel:{room_id}",
            "attention.model.base_url": attention.openai_url,
            "claude_code.effort": "low",
        }
        path, pin = write(bench.directory, changes, PROFILE | {"actor_id": actor_id})
        secrets |= discord.environment()
        cli = Cli(bench.directory, **bench.environ, **secrets, NUNCHI_CLAUDE_CODE_CONFIG_SHA256=pin)

        (probe,) = cli.run("run", "--probe", "--config", path).rows
        assert probe["participant_credential"] == "authenticated"
        assert (probe["session_mode"], probe["persistent_session"]) == ("persistent", True)
        assert discord.requests() == []

        for count, text in enumerate(["Green.", "Still green."], 1):
            bench.provider.will({"kind": "message", "text": text})
            with cli.start("run", "--config", path) as process:
                process.wait_for_log("ready")
                discord.say(f"{discord.bot.mention} how is deploy {count}?")
                process.wait_for(lambda count=count: len(discord.posts) == count)
                process.stop()
        assert [post.content for post in discord.posts] == ["Green.", "Still green."]

        (bench.directory / "profile.json").write_text(json.dumps(PROFILE))
        cli.run("run", "--config", path, expect=3)

    request = bench.request
    assert "sonnet" in request.body["model"]
    assert request.body["output_config"]["effort"] == "low"
    assert PROFILE["instructions"] in json.dumps(request.body["system"])
    assert ["deploy 1" in json.dumps(prompt) for prompt in request.prompts] == [True, False]
    assert [value for value in secrets.values() if value in json.dumps(bench.runs)] == []


@pytest.mark.slow
def test_the_probe_follows_the_file(bench):
    changes = {
        "claude_code.session_mode": "fresh",
        "claude_code.executable": program("claude-code"),
    }
    path, pin = write(bench.directory, changes)
    bench.without_keys()
    cli = Cli(bench.directory, **bench.environ)
    (probe,) = cli.run("probe", "--config", path, "--config-sha256", pin).rows
    assert (probe["persistent_session"], probe["participant_credential"]) == (False, "absent")
    cli.run("probe", "--config", path, "--config-sha256", "0" * 64, expect=3)
