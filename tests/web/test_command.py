"""The `websocket` kind and `run --web`, through the configuration and the installed command."""

import json
import os
import pty
import re
import socket
from itertools import takewhile

import pytest
import trio

from nunchi_actors.config import assemble, from_document
from nunchi_actors.errors import ConfigError
from tests.cli.stage import Stage, agent
from tests.support.command import Cli
from tests.support.model_server import ModelServer
from tests.web.clients import bearer, connect, get

TOKEN = "a-token-that-no-log-may-hold"


def test_a_configured_transport_talks_beside_the_console_and_leaks_no_token(tmp_path):
    stage = Stage(
        tmp_path,
        agent(transport='kind = "websocket"\nport = 0'),
        NUNCHI_WEBSOCKET_TOKEN=TOKEN,
        NUNCHI_WEB_OPERATOR_TOKEN=f"{TOKEN}-2",
    )

    async def talk(transport_url, console_url):
        assert (await get(console_url, "/health")).status == 200  # It needs no client for that.
        async with connect(transport_url, TOKEN) as client:
            await client.send({"author": "zoe", "text": "hi"})
            assert (await client.next())["text"] == "hello"
            assert (await get(console_url, "/health")).status == 200
            assert (await get(console_url, "/metrics", bearer(TOKEN))).status == 401
            metrics = await get(console_url, "/metrics", bearer(f"{TOKEN}-2"))
            assert 'nunchi_transport_up{transport="websocket"} 1.0' in metrics.body
            process.popen.terminate()
            with pytest.raises(Exception, match="1001"):
                await client.next()

    with stage.start("run", "--web-port", 0, "--web-no-chat", "--verbose") as process:
        process.wait_for_log("ready")
        console_url, transport_url = re.findall(r"(?:ws|http)://\S+", process.stderr)
        trio.run(talk, transport_url, console_url)
        done = process.wait()
    assert "sign in with NUNCHI_WEB_OPERATOR_TOKEN" in done.stderr
    assert TOKEN not in done.stdout + done.stderr


def test_with_no_file_the_default_agent_sits_in_the_chat_room(tmp_path):
    cli = Cli(tmp_path)

    async def talk(url, token):
        async with connect(f"ws{url[4:]}live", token) as page:
            await page.ask("say", author="zoe", text="Nunchi, hello?")
            return (await page.first(lambda d: d.get("event", {}).get("is_agent")))["event"]

    with ModelServer({"kind": "message", "text": "hello"}) as server:
        model = ("--model", "openai:scripted", "--base-url", server.openai_url)
        with cli.start("run", "--web", "--web-port", 0, *model, "--attention", "off") as process:
            process.close_input()
            process.wait_for_log("ready")
            [file] = cli.home.rglob("console-links")
            links = re.findall(r"(http://\S+)#token=(\S+)", file.read_text())
            post = trio.run(talk, *links[1])
            done = process.stop()
    assert (post["author"], post["text"]) == ("Nunchi", "hello")
    files = {path.name: path for path in cli.home.rglob("*") if path.is_file()}
    assert files.pop("console-links").stat().st_mode & 0o777 == 0o600
    stored = b"".join(path.read_bytes() for path in files.values())
    for _, token in links:
        assert token not in done.stdout + done.stderr
        assert stored and token.encode() not in stored


@pytest.mark.parametrize(
    ("opener", "log_format", "shows_tokens"),
    [(pty.openpty, "text", True), (pty.openpty, "json", False), (os.pipe, "text", False)],
)
def test_only_a_person_at_a_terminal_is_shown_a_token(tmp_path, opener, log_format, shows_tokens):
    reading, writing = opener()
    arguments = ("run", "--web-port", 0, "--log-format", log_format)
    with open(reading) as log, Stage(tmp_path).start(*arguments, stderr=writing):
        os.close(writing)
        shown = "".join(takewhile(lambda line: not re.search(r"\bready\b", line), log))
    file = tmp_path / "state/console-links"
    tokens = re.findall(r"#token=(\S+)", file.read_text())
    assert [token in shown for token in tokens] == [shows_tokens] * 2
    assert (str(file) in shown) != shows_tokens
    assert file.stat().st_mode & 0o777 == 0o600


def test_links_that_cannot_be_written_are_not_logged_instead(tmp_path):
    (tmp_path / "state/console-links").mkdir(parents=True)
    with Stage(tmp_path).start("run", "--web-port", 0) as process:
        process.wait_for_log("ready")
    assert "console-links cannot be written" in process.stderr
    assert "set NUNCHI_WEB_OPERATOR_TOKEN" in process.stderr
    assert "#token" not in process.stderr


def test_a_port_in_use_names_the_option(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = Stage(tmp_path).run("run", "--web-port", taken.getsockname()[1], expect=1)
    assert "the port is in use; choose another with --web-port" in done.stderr


@pytest.mark.slow
def test_doctor_and_probe_know_the_transport(tmp_path):
    def findings(stage, expect):
        rows = map(json.loads, stage.run("doctor", "--json", expect=expect).stdout.splitlines())
        return {row["subject"]: row for row in rows}

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        vigil = agent(transport=f'kind = "websocket"\nport = {port}')
        found = findings(Stage(tmp_path, vigil), expect=1)
    assert found["websocket token"]["status"] == "failed"
    assert "NUNCHI_WEBSOCKET_TOKEN" in found["websocket token"]["detail"]
    assert "openssl rand" in found["websocket token"]["remedy"]
    assert found["websocket port"]["status"] == "warning"
    assert "the port is in use" in found["websocket port"]["detail"]

    stage = Stage(tmp_path, vigil, NUNCHI_WEBSOCKET_TOKEN=TOKEN)
    found, probed = findings(stage, expect=0), stage.run("probe").stdout
    assert [found[f"websocket {part}"]["status"] for part in ("token", "port")] == ["ok", "ok"]
    assert json.loads(probed)["listens_on"] == f"ws://127.0.0.1:{port}"
    assert TOKEN not in probed + json.dumps(found)


@pytest.mark.parametrize(
    ("tables", "token", "message"),
    [
        ([{}], "", "NUNCHI_WEBSOCKET_TOKEN is not set"),
        ([{}], "two words", "no spaces"),
        ([{"host": "0.0.0.0"}], "short", "needs 16 characters"),
        ([{"port": 70000}], TOKEN, "transport.port: must be a port"),
        ([{"allowed_origins": ["chat.example.org"]}], TOKEN, "like https://chat.example.org"),
        ([{"allowed_hosts": ["*"]}], TOKEN, "a name like"),
        ([{"operator_token_env": "NUNCHI_WEBSOCKET_TOKEN"}], TOKEN, "holds the same token"),
        ([{}, {"max_clients": 2}], TOKEN, "may differ only in `rooms`"),
    ],
)
def test_each_mistake_in_the_table_is_named(tmp_path, tables, token, message):
    participant = {"kind": "command", "argv": ["true"]}
    agents = [
        {"id": f"a{n}", "participant": participant, "transport": {"kind": "websocket", **table}}
        for n, table in enumerate(tables)
    ]
    document = {"state_directory": "state", "agents": agents}
    with pytest.raises(ConfigError, match=re.escape(message)):
        assemble(from_document(document, tmp_path), {"NUNCHI_WEBSOCKET_TOKEN": token})
