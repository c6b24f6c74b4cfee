"""What an agent is in a room that one or more `[[agents.rooms]]` tables match."""

import json
from functools import reduce

import pytest
import trio
from attrs import evolve

from nunchi_actors.config import build_agent, from_document
from nunchi_actors.config.checkup import check_up
from nunchi_actors.config.document import in_room
from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import NO_MANNERS

ENVIRON = {"NUNCHI_EMBEDDING_MODEL": "off", "OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k"}
URL = "http://127.0.0.1:9/v1"
SMALL = {"kind": "openai", "model": "small", "base_url": URL}
COMMAND = {"kind": "command", "argv": ["true"]}
FREE = {"price": {"input": 0, "output": 0}}


def configured(directory, *tables, **keys):
    rooms = [{"match": ["help"]} | table for table in tables]
    agent = {"id": "scout", "participant": SMALL, "transport": {"kind": "stdio"}, "rooms": rooms}
    return from_document({"state_directory": "state", "agents": [agent | keys]}, directory)


def read(config):
    [agent] = config.agents
    return reduce(lambda a, table: in_room(a, table, config.base_directory), agent.rooms, agent)


def built(config):
    agent = build_agent(config.agents[0], config, ENVIRON)
    return reduce(lambda each, table: table.change(each), agent.rooms, agent)


def test_tables_that_do_not_fit_together_leave_the_later_ones_model(tmp_path, caplog):
    first = {"participant": COMMAND, "listen": "addressed"}
    config = configured(tmp_path, first, {"participant": {"model": "big"}})
    agent = built(config)
    assert (agent.participant.billed_as.name, agent.listen) == ("big", "addressed")
    assert "rooms[1] ignores the models of earlier tables" in caplog.text


def test_a_mixture_with_no_price_does_not_cost_a_table_its_other_keys(tmp_path):
    config = configured(
        tmp_path,
        {"participant": {"kind": "anthropic", "model": "claude-haiku-4-5"}},
        {"participant": {"model": "gpt-4o"}, "listen": "addressed"},
        participant={"kind": "openai", "model": "gpt-4o-mini"},
        budget={"usd_per_day": 1},
    )
    agent = built(config)
    assert (agent.participant.billed_as.name, agent.listen) == ("gpt-4o", "addressed")


def test_a_table_that_returns_to_the_agents_kind_keeps_the_agents_server(tmp_path):
    back = {"participant": {"kind": "openai", "model": "big"}}
    settings = read(configured(tmp_path, {"participant": COMMAND}, back)).participant.settings
    assert (settings.model, settings.base_url) == ("big", URL)


def test_naming_the_default_kind_is_no_change_of_kind(tmp_path):
    table = {"attention": {"kind": "local", "timeout_seconds": 3}}
    agent = read(configured(tmp_path, table, attention={"topics": ["builds"]}))
    assert list(agent.attention.settings.topics) == ["builds"]


def test_one_manner_in_a_room_turns_no_other_on(tmp_path):
    agent = read(configured(tmp_path, {"manners": {"max_bot_turns": 2}}, manners=False))
    assert agent.manners == evolve(NO_MANNERS, max_bot_turns=2)


@pytest.mark.parametrize("text", ["", " \r\n"])
def test_an_empty_instructions_file_is_refused(tmp_path, text):
    (tmp_path / "help.md").write_text(text)
    with pytest.raises(ConfigError, match=r"rooms\[0\].instructions_file: .*help.md is empty"):
        configured(tmp_path, {"instructions_file": "help.md"})


def warnings_of_doctor(config):
    findings = []
    trio.run(check_up, config, ENVIRON, findings.append)
    return [f"{each.subject}: {each.detail}" for each in findings if each.status == "warning"]


def test_a_price_that_passes_to_another_model_is_pointed_out(tmp_path):
    other = {"participant": {"model": "big"}}
    tables = other, {"participant": {"model": "mid"} | FREE}, {"participant": {"max_retries": 0}}
    config = configured(tmp_path, *tables, participant=SMALL | FREE | {"max_retries": 0})
    [notice] = config.notices
    assert "rooms[0].participant: openai:big is counted at the price" in notice
    assert warnings_of_doctor(config) == [notice]


def test_doctor_knows_the_capabilities_that_only_a_room_has(tmp_path):
    rule = {"participant_id": "scout", "platform": "stdio", "room_id": "help"}
    rule |= {"any_requester": True, "capability": "git.commit", "resource_kind": "tool"}
    policy = {"policy_id": "p", "revision": "1", "approver_ids": ["local:operator"]}
    path = tmp_path / "policy.json"
    path.write_text(json.dumps(policy | {"rules": [rule | {"resource_id": "git.commit"}]}))
    path.chmod(0o600)
    table = {"tools": [{"name": "git", "argv": ["no-such-program"], "act": ["commit"]}]}
    config = configured(
        tmp_path, table, participant=COMMAND, authorization={"policy_path": "policy.json"}
    )
    assert warnings_of_doctor(config) == []
