"""Which variables reach a program, and which configurations are refused."""

import pytest

from nunchi_actors.errors import ConfigError

TOKEN = "a-dummy-transport-token"


def environment(bench, kind="claude-code", setup=None, **keys):
    participant = bench.participant(kind, setup=setup, executable="./unused", **keys)
    return participant.driver.program.environment.variables


@pytest.mark.parametrize(
    ("kind", "variable", "keys", "extra"),
    [
        ("claude-code", "ANTHROPIC_AUTH_TOKEN", {}, {}),
        ("claude-code", "ANTHROPIC_DEFAULT_BOT_MODEL", {}, {}),
        ("claude-code", "LC_TOKEN", {}, {}),
        ("claude-code", "AWS_SESSION_TOKEN", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}),
        ("claude-code", "BOT_TOKEN", {}, {"ANTHROPIC_CUSTOM_HEADERS": f"X-Bot: {TOKEN}"}),
        ("claude-code", "BOT_TOKEN", {"api_key_env": "BOT_TOKEN"}, {}),
        ("codex", "BOT_TOKEN", {"env": ("BOT_*",)}, {}),
        ("codex", "BOT_TOKEN", {}, {"CODEX_API_KEY": TOKEN}),
        ("codex", "https_proxy", {}, {}),
    ],
)
def test_a_transport_secret_that_would_pass_is_refused(bench, kind, variable, keys, extra):
    bench.environ |= {variable: TOKEN, **extra}
    assert any(TOKEN in value for value in environment(bench, kind, **keys).values())
    with pytest.raises(ConfigError, match="transport's secret") as caught:
        environment(bench, kind, bench.setup(transport_secrets=frozenset({variable})), **keys)
    assert TOKEN not in str(caught.value)


def test_the_refusal_does_not_wait_for_the_secret_to_be_set(bench):
    setup = bench.setup(transport_secrets=frozenset({"ANTHROPIC_AUTH_TOKEN"}))
    with pytest.raises(ConfigError, match="ANTHROPIC_AUTH_TOKEN"):
        environment(bench, setup=setup)


def test_a_clouds_credentials_pass_only_with_its_switch(bench):
    bench.environ |= {"AWS_SECRET_ACCESS_KEY": "a", "GOOGLE_APPLICATION_CREDENTIALS": "g"}
    assert not {"a", "g"} & set(environment(bench).values())
    bench.environ |= {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_USE_VERTEX": "0"}
    assert {"a", "g"} & set(environment(bench).values()) == {"a"}


def test_neither_program_gets_the_others_key(bench):
    assert "OPENAI_API_KEY" not in environment(bench, "claude-code")
    assert "ANTHROPIC_API_KEY" not in environment(bench, "codex")


def test_a_named_key_and_url_win_and_the_key_has_to_be_set(bench):
    with pytest.raises(ConfigError, match="MY_KEY is not set"):
        environment(bench, api_key_env="MY_KEY")
    bench.environ["MY_KEY"] = "mine\n"
    passed = environment(bench, api_key_env="MY_KEY", base_url=f"{bench.provider.url}/mine")
    assert passed["ANTHROPIC_API_KEY"] == "mine"
    assert passed["ANTHROPIC_BASE_URL"].endswith("/mine")
