"""What a command tells the operator must be true, and work when it is typed as shown."""

import re
import shlex

import pytest

from tests.cli.stage import Stage, line
from tests.support.command import Cli
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.slow


def advised(command, text):
    [typed] = re.findall(rf"`nunchi-trio ({command}\b[^`]*)`", text)
    return shlex.split(typed)


@pytest.mark.parametrize(
    "options",
    [(), ("--config", "my agent.toml"), ("--state-directory", "my state")],
    ids=["default file", "other file", "other directory"],
)
def test_the_advised_commands_reach_the_same_agent_and_journal(tmp_path, options):
    stage = Stage(tmp_path)
    if "--config" in options:
        (tmp_path / "nunchi.toml").rename(tmp_path / options[1])
    run = advised("run", stage.run("doctor", *options).stderr)
    assert run == ["run", *options]

    why = advised("why", stage.run(*run, lines=[line("m1")]).stderr)
    assert "Turn of vigil in main" in stage.run(*why).stdout
    assert options or why == ["why"]


def test_the_advised_resume_ends_the_pause_beside_an_unused_file(tmp_path):
    stage = Stage(tmp_path)
    with ModelServer({"kind": "silence"}) as model:
        run = ("run", "--stdio", "--model", "openai:m", "--base-url", model.openai_url)
        with stage.start(*run) as process:
            process.wait_for_log(" ready")
            Cli(tmp_path).run("pause", cwd=stage.home)
            process.finish()
        with stage.start(*run) as process:
            process.wait_for_log(" ready")
            assert "resumed" in stage.run(*advised("resume", process.stderr)).stdout
