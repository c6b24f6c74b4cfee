"""The keys, and the hosts that each program's provider needs. Nothing here connects."""

import pytest

from nunchi_actors.errors import ConfigError
from nunchi_actors.processes.sandbox import NetworkKeys


@pytest.mark.parametrize(
    "entry",
    ["a.invalid", "*.a.invalid:443", "https://a.invalid:443", "zoe:secret@a.invalid:443", "a:0"],
)
def test_an_allowlist_entry_is_an_exact_host_and_port(entry):
    with pytest.raises(ValueError, match="entry 2 is not one") as caught:
        NetworkKeys(egress_allowlist=("[::1]:8080", entry))
    assert "secret" not in str(caught.value)


def test_an_allowlist_without_confinement_is_refused(bench):
    with pytest.raises(ConfigError, match="limit nothing"):
        NetworkKeys(egress_allowlist=("a.invalid:443",)).sandbox(bench.setup())


@pytest.mark.parametrize(
    ("key", "name", "problem"),
    [
        ("readable", "missing", "does not exist"),
        ("readable", "home", "must not see"),
        ("readable", "state/inner", "must not see"),
        ("writable", "link", "must not see"),
        ("writable", ".", "name a smaller one"),
    ],
)
def test_no_key_opens_what_must_stay_hidden(bench, key, name, problem):
    (bench.state / "inner").mkdir(parents=True)
    (bench.directory / "link").symlink_to("state")
    with pytest.raises(ConfigError, match=problem):
        NetworkKeys(network="llm_only", **{key: (bench.directory / name,)}).sandbox(bench.setup())


@pytest.mark.parametrize(
    ("kind", "environ", "hosts"),
    [
        ("claude-code", {}, "api.anthropic.com:443 platform.claude.com:443"),
        ("claude-code", {"ANTHROPIC_API_KEY": "k"}, "api.anthropic.com:443"),
        (
            "claude-code",
            {"ANTHROPIC_AUTH_TOKEN": "k", "ANTHROPIC_BASE_URL": "http://u:p@Gate.invalid/x?y"},
            "gate.invalid:80",
        ),
        (
            "claude-code",
            {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"},
            "bedrock-runtime.eu-west-1.amazonaws.com:443",
        ),
        (
            "claude-code",
            {"CLAUDE_CODE_USE_VERTEX": "1", "CLOUD_ML_REGION": "global"},
            "aiplatform.googleapis.com:443 oauth2.googleapis.com:443",
        ),
        ("codex", {}, "auth.openai.com:443 chatgpt.com:443"),
        ("codex", {"OPENAI_API_KEY": "k"}, "api.openai.com:443"),
    ],
)
def test_only_the_provider_in_use_is_allowed(bench, kind, environ, hosts):
    bench.environ = environ
    login = bench.state / "codex-participant-config"
    login.mkdir(parents=True)
    (login / "auth.json").write_text('{"tokens": {"access_token": "dummy"}}')
    settings = bench.settings(kind, executable="./unused", network="llm_only")
    provider = settings.driver(bench.setup(), "vigil").program.provider_addresses()
    assert sorted(map(str, provider)) == hosts.split()
