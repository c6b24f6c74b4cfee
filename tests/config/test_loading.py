import hashlib
import json
from typing import get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors import kinds
from nunchi_actors.config import assemble, from_document, load, quick_document, summarize
from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import AttentionPolicy, Limits, Manners

PARTICIPANT = '[agents.participant]\nkind = "command"\nargv = ["true"]\n'
FULL = """\
state_directory = "state"
retention_days = 7

[[agents]]
id = "vigil"
names = ["Vigil", "Vé"]
instructions = '''Look after deploys.
Be brief.'''

[agents.transport]
kind = "stdio"
rooms = [1234567890123456789]

[agents.attention]
kind = "openai"
model = "small"
base_url = "http://127.0.0.1:9/v1"
api_key_env = "JUDGE_KEY"
timeout_seconds = 5
effective_margin = 0.2

[agents.participant]
kind = "command"
argv = ["true"]
timeout_seconds = 60

[agents.limits]
snapshot_events = 10
continuation_handles = 4

[agents.manners]
settle_seconds = 0
"""
PROFILE = {
    "profile_id": "vigil-1",
    "participant_id": "vigil",
    "actor_id": "vigil",
    "instructions": "From the profile.",
    "provenance": "trusted:test",
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "nunchi.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path)

    return read


@pytest.fixture
def problems(read):
    def problems(text):
        with pytest.raises(ConfigError) as caught:
            read(text)
        return caught.value.problems

    return problems


def test_each_key_reaches_its_place(read, tmp_path):
    config = read(FULL)
    assembly = assemble(config, {"JUDGE_KEY": "dummy"})
    [agent] = assembly.agents
    assert (config.state_directory, config.retention_days) == (tmp_path / "state", 7)
    assert config.agents[0].transport.settings.rooms == {"1234567890123456789"}
    assert agent.attention_policy == AttentionPolicy(timeout_seconds=5, effective_margin=0.2)
    assert agent.participant_timeout_seconds == 60
    assert (agent.limits, agent.manners) == (Limits(snapshot_events=10), Manners(settle_seconds=0))
    assert assembly.setup.model_secrets == {"JUDGE_KEY"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    assert read(FULL.replace("\n", "\r\n").encode(encoding)).agents == read(FULL).agents


def test_every_problem_is_reported_with_its_path(problems):
    text = FULL.replace("retention_days", "retention").replace('"stdio"', '"stdin"')
    text = text.replace("= 5", '= "5"').replace("0.2", "2").replace("settle_seconds", "setle_secs")
    assert problems(text.replace('model = "small"\n', "") + '[[agents]]\nid = "vigil"') == (
        "retention: unknown key; did you mean retention_days?",
        f"agents[0].transport.kind: {one_of(kinds.TRANSPORTS)};"
        ' did you mean "stdio" rather than "stdin"?',
        "agents[0].attention.timeout_seconds: must be a number, not a string: leave out the quotes",
        "agents[0].attention.effective_margin: must be between 0 and 1, not 2",
        "agents[0].attention.model: is missing",
        "agents[0].manners.setle_secs: unknown key; did you mean settle_seconds?",
        f"agents[1].participant.kind: is missing; it {one_of(kinds.PARTICIPANTS)}",
        "agents[1].id: 'vigil' is already the id of agents[0]",
    )


def one_of(table):
    return "must be one of " + ", ".join(map(json.dumps, table.names))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FULL.replace('"Vé"', '" "'), "agents[0].names: must be a list with no blank name"),
        ("", "agents: is missing"),
        ('[agents]\nid = "a"', "start each agent with [[agents]]"),
        ("[[agents]]\nid = vigil", "text needs quotes"),
        ("[[agents]]\nid = \u201cvigil\u201d", "curly quotes"),
        ('[[agents]]\nid =\xa0"vigil"', "no-break space"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("#" * 2_000_000, "over the limit"),
        (FULL.encode("cp1252"), "not UTF-8 (line 6)"),
        (FULL.replace("= 60", "= nan"), "finite"),
        (FULL + f'[[agents]]\nid = "b"\n{PARTICIPANT}', "cannot share standard input"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_mistake_is_named(problems, text, cause):
    assert cause in "\n".join(problems(text))


@pytest.mark.parametrize("key", ["api_key", "api_key_env"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("secret", ["sk-123", "hf_abcDEF123ghiJKL456mnoPQR"])
def test_a_pasted_secret_is_refused_and_not_repeated(problems, key, quote, secret):
    [problem] = problems(
        FULL.replace('api_key_env = "JUDGE_KEY"', f"{key} = {quote}{secret}{quote}")
    )
    assert secret not in problem


def test_two_ways_to_bypass_attention_need_no_key(read):
    disabled = FULL.replace("effective_margin = 0.2", "preattention_enabled = false")
    off = f'[[agents]]\nid = "a"\nattention.kind = "off"\n{PARTICIPANT}'
    assert [assemble(read(text), {}).agents[0].attention for text in (disabled, off)] == [None] * 2


def test_manners_can_be_turned_off(read):
    assert read(f"[[agents]]\nid = 7\nmanners = false\n{PARTICIPANT}").agents[0].manners is None


def test_agents_share_a_transport_and_each_missing_secret_is_named(read):
    config = read(FULL + FULL.split("\n\n", 1)[1].replace("vigil", "bee").replace("JUDGE", "BEE"))
    [transport] = assemble(config, {"JUDGE_KEY": "a", "BEE_KEY": "b"}).transports
    assert [agent.id for agent in transport.agents] == ["vigil", "bee"]
    with pytest.raises(ConfigError, match=r"(?s)agents\[0\].*JUDGE_KEY.*agents\[1\].*BEE_KEY"):
        assemble(config, {})


def pinned(directory, profile, pin=None):
    data = json.dumps(profile).encode("utf-8-sig")
    (directory / "profile.json").write_bytes(data)
    table = f'{{ path = "profile.json", sha256 = "{pin or hashlib.sha256(data).hexdigest()}" }}'
    return f'[[agents]]\nid = "vigil"\nprofile = {table}\n{PARTICIPANT}'


def test_a_pinned_profile_gives_the_instructions(read, tmp_path):
    assert read(pinned(tmp_path, PROFILE)).agents[0].instructions == "From the profile."


@pytest.mark.parametrize(
    ("change", "pin", "cause"),
    [
        ({}, "0" * 64, "does not match its sha256 pin"),
        ({"participant_id": "other"}, None, "participant_id: is 'other'"),
        ({"actor_id": "other"}, None, "actor_id: is 'other'"),
        ({"instructions": " "}, None, "instructions: must be a string that is not blank"),
        ({"provenance": None}, None, "provenance: is missing"),
        ({"tools": "all"}, None, "tools: unknown key"),
    ],
)
def test_a_wrong_profile_is_refused(problems, tmp_path, change, pin, cause):
    [problem] = problems(pinned(tmp_path, PROFILE | change, pin))
    assert problem.startswith("agents[0].profile")
    assert cause in problem


async def test_the_summary_follows_the_file_and_holds_no_secret(read):
    summary = await summarize(read(FULL), {"JUDGE_KEY": "hunter2"})
    assert "hunter2" not in json.dumps(summary)
    assert (summary["configured"], summary["room_id"]) == (True, "1234567890123456789")
    assert summary["attention"]["api_key_env"] == "JUDGE_KEY"


def test_with_no_file_there_is_one_agent_on_the_embedded_model(tmp_path):
    [agent] = from_document(quick_document(), tmp_path).agents
    assert (agent.id, agent.transport.kind, agent.participant.kind) == (
        "Nunchi",
        "terminal",
        "embedded",
    )


TABLES = {
    "transport": kinds.TRANSPORTS,
    "attention": kinds.ATTENTION,
    "participant": kinds.PARTICIPANTS,
}
SCALARS = st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates()
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=2), SCALARS)


@given(st.data())
def test_no_value_under_any_key_of_any_kind_crashes_the_loader(tmp_path_factory, data):
    table = data.draw(st.sampled_from(sorted(TABLES)))
    kind = data.draw(st.sampled_from(TABLES[table].names))
    keys = ["timeout_seconds", *get_type_hints(TABLES[table].load(kind).settings_class())]
    values = data.draw(st.dictionaries(st.sampled_from(keys), VALUES, max_size=3))
    try:
        from_document(
            quick_document(**{table: {"kind": kind, **values}}), tmp_path_factory.getbasetemp()
        )
    except ConfigError as error:
        assert all(problem.startswith(f"agents[0].{table}") for problem in error.problems)
