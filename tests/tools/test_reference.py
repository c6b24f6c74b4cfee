"""The reference servers for git and the file system, under a real runtime."""

import os
import subprocess

import pytest

from nunchi_actors.tools import McpServer
from tests.support.needs import ROOT, need
from tests.tools.bench import PATIENT, chatting, until

pytestmark = pytest.mark.heavy


def reference(program, folder, *arguments, **keys):
    path = ROOT / ".tools" / program
    need(path.exists(), "the reference MCP servers are missing; run .ci/install-tools")
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    return McpServer(argv=[str(path), *arguments], env=env, cwd=folder, **PATIENT | keys)


async def act_once(chat, effects, name, **arguments):
    """A stopped proposal leaves nothing, and an approved one has its effect once."""
    await chat.ask(name, **arguments)
    [stopped] = chat.runtime.approvals()
    chat.runtime.cancel()
    await until(lambda: not chat.runtime.approvals())
    assert (await chat.runtime.approve(stopped.id)).outcome == "refused"
    await chat.ask(name, **arguments)
    [approval] = chat.runtime.approvals()
    assert approval.operation == arguments and effects() == 0
    assert (await chat.approve()).outcome == "sent"
    assert (await chat.runtime.approve(approval.id)).outcome == "refused"
    assert effects() == 1


async def test_git(tmp_path):
    def git(*arguments):
        argv = ["git", "-C", repo, "-c", "user.name=Zoe", "-c", "user.email=zoe@example.org"]
        env = {"PATH": os.environ["PATH"]}
        return subprocess.check_output([*argv, *arguments], env=env, text=True)

    (tmp_path / "repo").mkdir()
    repo = str(tmp_path / "repo")
    git("init", "-q")
    git("commit", "--allow-empty", "-m", "Freeze the release")
    (tmp_path / "repo/a.txt").write_text("a")
    git("add", "a.txt")
    keys = {"name": "git", "read": ["git_log"], "act": ["git_commit"]}
    server = reference("mcp-git/bin/mcp-server-git", tmp_path, "--repository", repo, **keys)
    async with chatting(tmp_path, server) as chat:
        await chat.ask("git.git_log", repo_path=repo, max_count=3)
        assert "Freeze the release" in chat.said[-1]
        await chat.ask("git.git_status", repo_path=repo)  # It has `readOnlyHint`.
        assert "no such look-up" in chat.said[-1]
        arguments = {"repo_path": repo, "message": "Add a"}
        await act_once(chat, lambda: git("log").count("Add a"), "git.git_commit", **arguments)
        assert git("rev-parse", "HEAD").strip() in chat.said[-1]


async def test_the_file_system(tmp_path):
    (root := tmp_path / "files").mkdir()
    (notes := root / "notes.txt").write_text("The freeze is on Friday.")
    (root / "huge.txt").write_text("x" * 20_000_000)
    os.mkfifo(root / "pipe")
    keys = {"name": "files", "read": ["read_text_file"], "act": ["edit_file"]}
    program = "mcp-files/node_modules/.bin/mcp-server-filesystem"
    server = reference(program, tmp_path, str(root), **keys)
    async with chatting(tmp_path, server) as chat:
        await chat.ask("files.read_text_file", path=str(root / "huge.txt"))
        assert "larger than" in chat.said.pop()

        def being_read():
            try:
                writers.append(os.open(root / "pipe", os.O_WRONLY | os.O_NONBLOCK))
            except OSError:
                return False
            return True

        writers = []
        await chat.tell("files.read_text_file", path=str(root / "pipe"))
        await until(being_read)
        chat.runtime.cancel()
        await chat.room.wait_idle()
        os.close(*writers)
        await chat.ask("files.read_text_file", path=str(notes))
        assert chat.said == ["The freeze is on Friday."]

        edit = {"path": str(notes), "edits": [{"oldText": "Friday", "newText": "Friday!"}]}
        await act_once(chat, lambda: notes.read_text().count("!"), "files.edit_file", **edit)
