import pytest

from nunchi_actors.errors import ConfigError
from nunchi_actors.processes import allowed_environment

ENVIRON = {
    "PATH": "/bin",
    "LC_ALL": "C",
    "OPENAI_API_KEY": "sk-0123456789",
    "BOT_TOKEN": "bot-0123456789abcdef",
    "BOT_COPY": "bot-0123456789abcdef",
    "BOT_HEADER": "Authorization: Bot bot-0123456789abcdef",
    "BOT_NAME": "vigil",
}


def test_only_the_basics_and_named_variables_pass():
    assert set(allowed_environment(ENVIRON)) == {"PATH", "LC_ALL"}
    assert "OPENAI_API_KEY" in allowed_environment(ENVIRON, ["OPENAI_API_KEY", "UNSET"])


def test_no_pattern_passes_a_transport_secret():
    allowed = allowed_environment(ENVIRON, ["BOT_*"], secrets={"BOT_TOKEN"})
    assert set(allowed) == {"PATH", "LC_ALL", "BOT_NAME"}


@pytest.mark.parametrize("name", ["BOT_TOKEN", "BOT_COPY", "BOT_HEADER"])
def test_naming_a_transport_secret_is_refused(name):
    with pytest.raises(ConfigError, match=name) as raised:
        allowed_environment(ENVIRON, [name], secrets={"BOT_TOKEN"})
    assert ENVIRON[name] not in str(raised.value)
