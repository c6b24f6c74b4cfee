"""Every example in the README and the manual is run or loaded, and every link leads somewhere."""

import ast
import functools
import json
import re
import runpy
import shlex
import sys
import textwrap
import tomllib

import pytest
import trio
import typer.main

import nunchi_actors as nunchi
from nunchi_actors.cli.app import app
from nunchi_actors.config import from_document
from nunchi_actors.testing import scripted_agent
from nunchi_actors.testing.discord import open_discord
from nunchi_actors.transports import discord, websocket
from tests.support.command import Cli
from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' Python is run beside the feature's own tests.
RUN_ELSEWHERE = {"cancellation.md", "testing.md", "discord-stand-in.md", "privileged-actions.md"}


def blocks(language, *, on=None, but=()):
    found = [
        pytest.param(textwrap.dedent(code), id=f"{page.name}:{number}")
        for page in PAGES
        if on in (None, page.name) and page.name not in but
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?) *```", page.read_text(), re.S)
        )
    ]
    assert found
    return found


@pytest.mark.parametrize("text", blocks("toml", but={"evaluation.md"}))
def test_configuration_loads(text, tmp_path):
    document = tomllib.loads(text)
    agents = document.get("agents", {})
    if isinstance(agents, dict):  # A few tables, to add to an agent.
        document["agents"] = [{"id": "vigil", "participant": {"kind": "embedded"}, **agents}]
    assert from_document(document, tmp_path).agents


@pytest.mark.parametrize("text", blocks("json"))
def test_json_parses(text):
    assert isinstance(json.loads(text), dict)


@pytest.mark.parametrize("text", blocks("sh"))
def test_commands_and_their_options_exist(text):
    root = typer.main.get_command(app)
    for line in re.findall(r"(?m)(?:^|/bin/|-- )nunchi-trio (?!&&)([a-z].*)", text):
        name, *arguments = shlex.split(line, comments=True)
        command = root.commands[name]
        known = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in arguments if word.startswith("--")} <= known


@pytest.mark.parametrize("code", blocks("python", but=RUN_ELSEWHERE))
def test_python_runs(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    if "sys.stdin" in code:
        (tmp_path / "echo.py").write_text(code)
        cli = Cli(tmp_path)
        cli.configure(
            '[[agents]]\nid = "vigil"\ntransport.kind = "stdio"\n'
            f'participant = {{ kind = "command", argv = ["{sys.executable}", "echo.py"] }}'
        )
        done = cli.run("run", lines=[{"author": "zoe", "text": "hi"}])
        assert [row["text"] for row in done.rows] == ["You said: hi"]
    elif re.search(r"(?m)^(await|async with)", code):
        trio.run(run_fragment, code, tmp_path, monkeypatch)
    else:
        exec(code, names := {})
        assert "agent" in names or "hello" in capsys.readouterr().out


async def run_fragment(code, directory, monkeypatch):
    """With the names that it takes for granted, on free ports, and Discord on the stand-in."""
    code = code.replace("await trio.sleep_forever()", "assert runtime.statistics().transports")
    async with open_discord() as stand_in, nunchi.open_runtime(directory / "outer") as runtime:
        code = code.replace("1234567890", str(stand_in.channel.id)).replace("port=8642", "port=0")
        monkeypatch.setattr(discord, "Account", lambda token: stand_in.account())
        on_a_free_port = functools.partial(
            websocket.WebSocketTransport, address=websocket.Address(port=0)
        )
        monkeypatch.setattr(websocket, "WebSocketTransport", on_a_free_port)
        names = {"nunchi": nunchi, "trio": trio, "runtime": runtime, "token": "t" * 32}
        state = directory / ("inner" if "open_runtime" in code else "outer")
        names |= {"agent": scripted_agent(), "state_directory": state}
        await eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        assert names["runtime"] is not runtime or (state / "control.sock").is_socket()


@pytest.mark.parametrize(
    ("name", "ending"),
    [("embedding.py", "[m3: cancelled]"), ("ordinary_bot.py", "(I read 3 new messages.)")],
)
def test_a_whole_program_runs(name, ending, capsys):
    runpy.run_path(str(ROOT / "docs/examples" / name), run_name="__main__")
    assert capsys.readouterr().out.rstrip().endswith(ending)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
