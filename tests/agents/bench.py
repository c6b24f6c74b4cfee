"""A state directory, an empty environment and a provider, for one test's runs of a program."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import trio
from attrs import define, evolve, field

from nunchi_actors.models.checking import sample_turn
from nunchi_actors.participants.claude_code import ClaudeCodeSettings
from nunchi_actors.participants.codex import CodexSettings
from nunchi_actors.ports import Setup, Usage
from tests.support.needs import ROOT, need

KEY = "dummy-key-for-the-stand-in"
KINDS = {"claude-code": ClaudeCodeSettings, "codex": CodexSettings}


def program(kind):
    """The pinned program. One that is on PATH is never used: it may be logged in."""
    path = ROOT / ".tools/node_modules/.bin" / kind.removesuffix("-code")
    need(path.exists(), f"{path.name} is not installed; run .ci/install-agents")
    return str(path)


def files_under(directory):
    """Unlike `rglob`, `os.walk` passes over a folder that a running program has just removed."""
    paths = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    return sorted(path for path in paths if path.is_file())


def holding(directory, text):
    def holds(path):
        with suppress(FileNotFoundError):
            return text.encode() in path.read_bytes()

    return list(filter(holds, files_under(directory)))


@define
class Services:
    """The host's side of a turn, for tests of one back end without the runtime."""

    usage: Usage = field(factory=Usage)
    forks: list = field(factory=list)
    notes: list = field(factory=list)

    def spend(self, usage):
        self.usage += usage

    def fork(self, session_id, fingerprint, *, resumed):
        self.forks.append((session_id, fingerprint, resumed))

    def note(self, kind, detail):
        self.notes.append((kind, detail))


def turn_for(text="hello", **fields):
    turn = sample_turn("vigil")
    wake = evolve(turn.wake, events=(evolve(turn.wake.events[0], text=text),))
    return evolve(turn, **{"wake": wake, "services": Services(), **fields})


class Bench:
    def __init__(self, directory, provider):
        self.directory, self.provider = directory, provider
        self.state, self.home, tools = directory / "state", directory / "home", directory / "bin"
        self.home.mkdir()
        tools.mkdir()
        if node := shutil.which("node"):  # Codex's launcher is a script.
            (tools / "node").symlink_to(node)
        self.environ = {
            "PATH": os.pathsep.join([str(tools), os.defpath]),
            "HOME": str(self.home),
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": provider.url,
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{provider.url}/v1",
        }

    def without_keys(self):
        del self.environ["ANTHROPIC_API_KEY"], self.environ["OPENAI_API_KEY"]

    def setup(self, **fields):
        fixed = {"state_directory": self.state, "base_directory": self.directory}
        return Setup(**fixed, environ=self.environ, **fields)

    def settings(self, kind, **keys):
        return KINDS[kind](**{"executable": keys.get("executable") or program(kind), **keys})

    def participant(self, kind, agent_id="vigil", setup=None, **keys):
        return self.settings(kind, **keys).build(setup or self.setup(), agent_id)

    def script(self, text, name="program"):
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o755)
        return str(path)

    def spy(self, kind):
        """The real program behind a script that records each run's process, argv and variables."""
        return self.script(
            f"#!{sys.executable} -IS\n"
            "import json, os, sys\n"
            f"with open({str(self.directory / 'runs')!r}, 'a') as log:\n"
            "    run = {'pid': os.getpid(), 'argv': sys.argv, 'env': dict(os.environ)}\n"
            "    print(json.dumps(run), file=log)\n"
            f"os.execv({program(kind)!r}, [{program(kind)!r}, *sys.argv[1:]])\n"
        )

    @property
    def runs(self):
        return [json.loads(line) for line in (self.directory / "runs").read_text().splitlines()]

    @property
    def request(self):
        return self.provider.requests[-1]


async def until(condition):
    while not condition():  # noqa: ASYNC110 (another thread or process makes it true)
        await trio.sleep(0.02)
