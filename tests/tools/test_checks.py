"""What is refused before any server is asked: settings, schemas and arguments."""

import socket
from types import MappingProxyType

import pytest

from nunchi_actors.capabilities.settings import AuthorizationSettings
from nunchi_actors.errors import ConfigError, NunchiError
from nunchi_actors.ports import Setup
from nunchi_actors.tools import McpServer, ToolSettings
from nunchi_actors.tools.offers import Offer
from tests.privileged.bench import rule, save_policy

URL = "http://127.0.0.1:1/mcp"  # Never contacted.


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"argv": ()}, "either argv or url"),
        ({"argv": [""]}, "starts with a program"),
        ({"url": URL}, "either argv or url"),
        ({"argv": (), "url": "ftp://127.0.0.1"}, "http or https"),
        ({"name": "My.Git"}, "lower-case"),
        ({"read": ["a"], "act": ["a"]}, "both read and act"),
        ({"act": ["getFile", "getfile"]}, "differ only"),
        ({"read": ["git_*"]}, "wildcard"),
        ({"read": "git_log"}, "a list"),
        ({"env": ("A=b",)}, "without values"),
        ({"token_env": "T"}, "goes with url"),
    ],
)
def test_bad_settings_are_refused(keys, problem):
    with pytest.raises(ValueError, match=problem):
        ToolSettings(**{"name": "git", "argv": ["x"]} | keys)


@pytest.mark.parametrize("keys", [{"argv": ["x"], "env": ("T",)}, {"url": URL, "token_env": "T"}])
def test_no_server_gets_a_transports_secret(tmp_path, keys):
    secrets = {"environ": {"T": "secret", "BOT": "secret"}, "transport_secrets": {"BOT"}}
    setup = Setup(state_directory=tmp_path, base_directory=tmp_path, **secrets)
    with pytest.raises(ConfigError, match="transport's secret"):
        ToolSettings(name="git", **keys).build(setup, "vigil")


def test_any_tool_has_a_capability_before_its_server_starts():
    server = McpServer(name="hub", argv=["x"], act=["createIssue", "get-file", "a/b c"])
    names = ["hub.createissue", "hub.get-file", "hub.a_b_c"]
    assert [each.described()["name"] for each in server.capabilities()] == names
    assert [each.resource_id({}) for each in server.capabilities()] == names


def of_a(schema, **more):
    return Offer("", {"type": "object", "properties": {"a": schema}, **more})


DOUBLING = {f"d{i}": {"allOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(40)}


@pytest.mark.parametrize(
    ("offer", "value", "problem"),
    [
        (of_a({"pattern": "^(a+)+$"}), "a" * 5000 + "!", "does not match"),
        (of_a({"pattern": r"^\p{L}+$"}), "1", "does not match"),
        (of_a({"maxLength": 3}), "x" * 9000, "is too long"),
        (of_a({"$ref": "#/properties/a"}), 1, "cannot be checked"),
        (of_a({"$ref": "#/$defs/d0"}, **{"$defs": DOUBLING | {"d40": {}}}), 1, "references"),
        (of_a({}), float("nan"), "cannot be checked"),
        (of_a({}), "\ud800", "cannot be checked"),
        (of_a({}), "x" * 3_000_000, "larger than"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_arguments_are_refused_briefly(offer, value, problem):
    with pytest.raises(NunchiError, match=problem) as refusal:
        offer.checked({"a": value})
    assert len(str(refusal.value)) < 400


def test_ordinary_schemas_pass():
    assert of_a({"pattern": r"^(?!\.)\w+$"}).checked({"a": "x"}) == {"a": "x"}
    assert of_a({"pattern": "b"}).checked({"a": "abc"}) == {"a": "abc"}
    assert of_a({}).checked(MappingProxyType({"a": (MappingProxyType({}),)})) == {"a": [{}]}
    assert "invalid" in of_a({"type": "text"}).flaw


def test_a_remote_reference_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        offer = of_a({"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"})
        with pytest.raises(NunchiError, match="cannot be checked"):
            offer.checked({"a": 1})
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_doctor_warns_of_an_act_that_no_rule_allows(tmp_path):
    save_policy(tmp_path / "policy.json", rule(capability="u.ruled"))
    settings = AuthorizationSettings(policy_path=tmp_path / "policy.json")
    setup = Setup(state_directory=tmp_path / "state", base_directory=tmp_path, environ={})
    findings = await settings.with_tools(("u.ruled", "u.other")).check(setup, "vigil")
    [warning] = (finding for finding in findings if "no rule names" in finding.detail)
    assert "u.other" in warning.detail and "u.ruled" not in warning.detail
