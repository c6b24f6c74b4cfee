"""The files of Nunchi's own Claude Code runner."""

import copy
import hashlib
import json

import pytest

from nunchi_actors.config import load, setup_for
from nunchi_actors.errors import ConfigError
from tests.support.command import Cli

PROFILE = {
    "profile_id": "vigil-1",
    "participant_id": "vigil",
    "actor_id": "discord:actor:9",
    "instructions": "Look after deploys.",
    "provenance": "trusted:test",
}
CONFIG = {
    "schema_version": 2,
    "binding": {
        "participant_id": "vigil",
        "actor_id": "discord:actor:9",
        "platform": "discord",
        "room_id": "42",
        "continuity_scope_id": "discord:channel:42",
        "names": ["Vigil"],
        "room_kind": "group",
    },
    "attention": {
        "policy": {"preattention_enabled": True, "effective_margin": 0.2, "margin_source": None},
        "model": {"model": "small"},
    },
    "limits": {"snapshot_events": 12, "continuation_ttl_seconds": 300, "continuation_handles": 64},
    "state_directory": "state",
    "transport": {"url": "http://127.0.0.1:9", "timeout_seconds": 30, "output_key_env": "OUT_KEY"},
    "claude_code": {"model": "sonnet", "effort": None, "timeout_seconds": 90},
}


def write(directory, changes=(), profile=PROFILE):
    """The path and digest of a `config.json`. Changes are pairs of a key path and its value."""
    data = json.dumps(profile).encode()
    (directory / "profile.json").write_bytes(data)
    config = copy.deepcopy(CONFIG)
    config["profile"] = {"path": "profile.json", "sha256": hashlib.sha256(data).hexdigest()}
    for key_path, value in dict(changes).items():
        *parents, key = key_path.split(".")
        table = config
        for parent in parents:
            table = table[parent]
        table[key] = value
    path = directory / "config.json"
    path.write_text(json.dumps(config))
    return path, hashlib.sha256(path.read_bytes()).hexdigest()


def test_it_amounts_to_claude_code_on_discord(tmp_path):
    config = load(*write(tmp_path))
    [agent] = config.agents
    assert (agent.id, agent.actor_id) == ("vigil", "discord:actor:9")
    assert (agent.instructions, agent.names) == ("Look after deploys.", ("Vigil",))
    assert (agent.transport.kind, agent.transport.settings.rooms) == ("discord", ("42",))
    assert (agent.participant.label, agent.participant_timeout_seconds) == (
        "claude-code:sonnet",
        90,
    )
    assert agent.attention.settings.base_url == "https://openrouter.ai/api/v1"
    assert (agent.attention_policy.effective_margin, agent.limits.snapshot_events) == (0.2, 12)
    setup = setup_for(config, {})
    assert setup.transport_secrets == {"NUNCHI_DISCORD_TOKEN", "OUT_KEY"}
    assert setup.model_secrets == {"NUNCHI_ATTENTION_API_KEY"}
    assert "NUNCHI_DISCORD_TOKEN" in config.notices[0]


def test_an_empty_pin_does_not_turn_pinning_off(tmp_path):
    with pytest.raises(ConfigError, match="64 hex digits"):
        load(write(tmp_path)[0], environ={"NUNCHI_CLAUDE_CODE_CONFIG_SHA256": ""})


def test_our_own_keys_for_claude_code_work_too(tmp_path):
    [agent] = load(*write(tmp_path, {"claude_code.max_session_bytes": 4096})).agents
    assert agent.participant.settings.max_session_bytes == 4096


def test_its_own_files_are_private(tmp_path):
    config = load(*write(tmp_path, {"authorization": {"policy_path": "policy.json"}}))
    names = ("config.json", "profile.json", "policy.json")
    assert setup_for(config, {}).private_files == {tmp_path / name for name in names}


def test_without_preattention_no_model_is_needed(tmp_path):
    changes = {"attention.policy.preattention_enabled": False, "attention.model": None}
    assert load(*write(tmp_path, changes)).agents[0].attention is None


@pytest.mark.parametrize(
    ("key_path", "value"),
    [
        ("schema_version", 1),
        ("binding.platform", "slack"),
        ("binding.actor_id", "vigil"),
        ("binding.continuity_scope_id", "discord:channel:43"),
        ("profile", None),
        ("attention.policy.effective_margin", 3),
        ("attention.policy.kind", "command"),
        ("attention.model.model", None),
        ("limits.snapshot_events", 0),
        ("claude_code.session_mode", "eternal"),
        ("claude_code.timeout_seconds", -1),
        ("claude_code.tools", "all"),
        ("state_directory", None),
    ],
)
def test_a_problem_is_named_by_the_files_own_key(tmp_path, key_path, value):
    with pytest.raises(ConfigError) as caught:
        load(*write(tmp_path, {key_path: value}))
    assert [problem.split(": ")[0] for problem in caught.value.problems] == [key_path]


def test_another_agents_profile_is_refused_even_with_its_own_digest(tmp_path):
    with pytest.raises(ConfigError, match="actor_id: is 'discord:actor:8'"):
        load(*write(tmp_path, profile=PROFILE | {"actor_id": "discord:actor:8"}))


def test_probe_follows_the_file_that_the_environment_pins(tmp_path):
    changes = {"claude_code.session_mode": "fresh", "claude_code.executable": "./not-installed"}
    path, digest = write(tmp_path, changes)
    cli = Cli(tmp_path, NUNCHI_CLAUDE_CODE_CONFIG_SHA256=digest)
    [probe] = cli.run("run", "--config", path, "--probe").rows
    expected = {
        "configured": True,
        "generation": 2,
        "participant_id": "vigil",
        "actor_id": "discord:actor:9",
        "room_id": "42",
        "surface": "claude-code",
        "session_mode": "fresh",
        "persistent_session": False,
        "participant_tools_enabled": False,
        "privileged_actions_enabled": False,
        "send_time_social_judgment": False,
        "v1_fallback": False,
    }
    assert {key: probe[key] for key in expected} == expected

    write(tmp_path, changes | {"claude_code.session_mode": "persistent"})
    assert "does not match" in cli.run("probe", "--config", path, expect=3).stderr
