"""What the manual shows is run."""

import re
import subprocess
import sys
import tomllib

import nunchi_actors as nunchi
from nunchi_actors.capabilities.budget import AttachmentLimits
from tests.support.needs import ROOT


def blocks(language):
    page = (ROOT / "docs/privileged-actions.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_example_restarts_only_what_policy_and_an_approver_allow():
    example = ROOT / "docs/examples/own_capability.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        'waiting: service.restart {"service": "staging/web"}',
        "restarting staging/web for zoe",
        "vigil says: staging/web: it is up again",
    ]


def test_the_python_snippet_builds_an_agent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"nunchi": nunchi, "speak": print}
    exec(blocks("python")[0], names)
    assert len(names["agent"].authorization.capabilities) == 2


def test_the_stated_limits_are_the_defaults():
    assert AttachmentLimits(**tomllib.loads(blocks("toml")[1])["attachments"]) == AttachmentLimits()
