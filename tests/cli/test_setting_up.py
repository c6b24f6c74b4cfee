"""`init` and `doctor`, as a new operator meets them."""

import json
import os
import pty
import socket
import sys

import pytest
import trio

from nunchi_actors.cli.agent_options import AgentOptions
from nunchi_actors.cli.init import choose_kinds, starter_file
from nunchi_actors.config import load
from nunchi_actors.config.checkup import check_up
from nunchi_actors.errors import ConfigError
from nunchi_actors.testing.discord import discord_in_thread
from tests.cli.stage import Stage, agent
from tests.support.command import Cli
from tests.support.model_server import ModelServer, refusal


@pytest.mark.slow
def test_from_init_through_doctor_to_a_first_reply_on_discord(tmp_path):
    keyboard, terminal = pty.openpty()
    with discord_in_thread() as discord, ModelServer({"kind": "message", "text": "hi!"}) as model:
        cli = Cli(tmp_path, **discord.environment())
        typed = ["Scout", "", "gpt", "openai", "small", model.openai_url, ""]
        typed += ["discord", "#general", discord.channel.id]
        os.write(keyboard, "\n".join([*typed, ""]).encode())
        written = cli.run("init", stdin=terminal)
        assert "must be one of" in written.stderr
        assert f"client_id={discord.bot.id}&" in written.stdout

        findings = cli.run("doctor", "--json").rows
        assert {finding["status"] for finding in findings} == {"ok"}
        assert not (tmp_path / "state").exists()

        discord.take_gateway_down()
        with cli.start("run") as process:
            process.wait_for_log("started; waiting for")
            assert ": down" in cli.run("status").stdout
            assert " ready" not in process.stderr
            discord.bring_gateway_up()
            process.wait_for_log(" ready")
            discord.say(f"{discord.bot.mention} are you there?")
            assert process.wait_for(lambda: discord.posts)[0].content == "hi!"
            process.stop()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.slow
def test_init_replaces_a_file_only_when_forced(tmp_path):
    cli = Cli(tmp_path)
    path = cli.configure("# mine")
    assert "--force" in cli.run("init", expect=1).stderr
    cli.run("init", "--force", "--discord", "general", expect=3)
    assert path.read_text() == "# mine"
    done = cli.run("init", "--force", "--model", "anthropic:small")
    assert "export ANTHROPIC_API_KEY" in done.stdout
    assert load(path).agents[0].participant.label == "anthropic:small"


@pytest.mark.parametrize("how", ["option", "answer"])
def test_init_can_choose_the_websocket_transport(tmp_path, how):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as typing, open(terminal, "rb") as stdin:
        # A refused answer would fall through to stdio, rather than wait for ever.
        typing.write(b"Scout\n\n\n" + (b"websocket\n" if how == "answer" else b"") + b"stdio\n")
        done = Cli(tmp_path).run("init", *["--websocket"] * (how == "option"), stdin=stdin)
    assert load(tmp_path / "nunchi.toml").agents[0].transport.kind == "websocket"
    assert "export NUNCHI_WEBSOCKET_TOKEN=" in done.stdout


def test_what_is_typed_stays_text_in_the_file(tmp_path):
    hostile = 'Zoë\'s "bot"\\\n[[agents]]\x7f\x00 👋'
    path = tmp_path / "nunchi.toml"
    path.write_text(
        starter_file(
            hostile, hostile, choose_kinds(AgentOptions(agent="claude-code"), is_asking=False)
        )
    )
    [written] = load(path).agents
    assert (written.names, written.instructions) == ((hostile,), hostile)


def test_doctor_exits_3_for_the_file_and_1_for_the_world(tmp_path):
    typo = Stage(tmp_path, agent(limits="snapshot_evnts = 1")).run("doctor", expect=3)
    assert "did you mean snapshot_events?" in typo.stdout
    absent = agent(participant='kind = "command"\nargv = ["./absent"]')
    assert "Fix: Correct argv" in Stage(tmp_path, absent).run("doctor", expect=1).stdout


@pytest.fixture
def deaf_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}/v1"


def complaint(directory, text, environ):
    """The one thing that `doctor` finds wrong."""
    path = directory / "nunchi.toml"
    path.write_text(text if text.startswith("state") else f'state_directory = "state"\n{text}')
    findings = []
    try:
        trio.run(check_up, load(path), environ, findings.append)
    except ConfigError as error:
        return str(error)
    [failed] = (finding for finding in findings if finding.status == "failed")
    return f"{failed.detail}. {failed.remedy}"


def test_each_mistake_gets_a_message_of_its_own_that_names_the_fix(tmp_path, deaf_url):
    def served(url, model="good", more=""):
        return agent(participant=f'kind = "openai"\nmodel = "{model}"\nbase_url = "{url}"\n{more}')

    def answer(request):
        return {
            "locked": refusal(401, "Incorrect API key"),
            "broke": refusal(402, "Insufficient credit"),
            "chatty": "Well, hello there!",
        }.get(request.body["model"], {"kind": "silence"})

    silent = [sys.executable, "-IS", "-c", """print('{"kind": "silence"}')"""]
    fine = f'kind = "command"\nargv = {json.dumps(silent)}'
    (tmp_path / "a-file").touch()
    (tmp_path / "damaged").mkdir(0o700)
    (tmp_path / "damaged" / "journal.db").write_text("not a database" * 100)
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o755)
    policy = {"policy_id": "p", "revision": "1", "approver_ids": ["local:operator"], "rules": []}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    (tmp_path / "policy.json").chmod(0o600)

    with discord_in_thread() as discord, ModelServer(answer) as model:

        def seated(channel_id, more=""):
            transport = f'kind = "discord"\nrooms = ["{channel_id}"]\n{more}'
            return agent(transport=transport, participant=fine)

        def authorized(keys):
            return agent(participant=fine, authorization=keys)

        muted = discord.add_channel("muted")
        discord.deny("send_messages", channel=muted)
        url, channel = model.openai_url, discord.channel.id
        mistakes = {
            "did you mean instructions?": agent().replace("instructions", "instruction"),
            "set state_directory": 'state_directory = "a-file/state"\n' + served(url),
            "restore it from a backup": 'state_directory = "damaged"\n' + served(url),
            "UNSET is not set; export it": served(url, more='api_key_env = "UNSET"'),
            "Start the server": served(deaf_url),
            "usually ends in /v1": served(model.anthropic_url),
            "a valid key": served(url, "locked"),
            "Add credit": served(url, "broke"),
            "one JSON object": served(url, "chatty"),
            "Correct argv": agent(participant='kind = "command"\nargv = ["./absent"]'),
            "install": agent(participant='kind = "claude-code"\nexecutable = "./absent"'),
            "Reset Token": seated(channel, 'token_env = "OLD_TOKEN"'),
            "Copy Channel ID": seated("999999999999999999"),
            "Edit Channel, Permissions": seated(muted.id),
            "policy_path": authorized('policy_path = "absent.json"'),
            "chmod": authorized('policy_path = "policy.json"\nworkspace_root = "open"'),
        }
        environ = discord.environment() | {"OLD_TOKEN": "MTIz.old.token", "HOME": str(tmp_path)}
        said = {fix: complaint(tmp_path, text, environ) for fix, text in mistakes.items()}
    assert {fix: message for fix, message in said.items() if fix not in message} == {}
    assert len(set(said.values())) == len(mistakes)


def test_init_refuses_a_blank_name(tmp_path):
    assert "--name" in Cli(tmp_path).run("init", "--name", " ", expect=2).stderr
    assert not (tmp_path / "nunchi.toml").exists()


def test_init_creates_the_folder_of_its_file_once_the_options_are_good(tmp_path):
    cli = Cli(tmp_path)
    cli.run("init", "--config", "new/deep/x.toml", "--discord", "general", expect=3)
    assert not (tmp_path / "new").exists()
    cli.run("init", "--config", "new/deep/x.toml")
    assert load(tmp_path / "new/deep/x.toml").state_directory == tmp_path / "new/deep/state"
    beneath_a_file = cli.run("init", "--config", "new/deep/x.toml/y.toml", expect=1)
    assert "Not a directory" in beneath_a_file.stderr
