"""The state directory is in use for exactly as long as its runtime lives."""

import os
import signal
import sys
from contextlib import closing

import pytest

from nunchi_actors import JournalError, open_reader
from nunchi_actors.journal.sqlite import SqliteStore, is_in_use, queries
from tests.support.command import Cli

# Every program that the runtime starts is such a child, between its fork and its exec.
HOLDER = """
import os, pathlib, sys
from nunchi_actors.journal.sqlite import SqliteStore
try:
    store = SqliteStore.open(pathlib.Path("state"))
except Exception as error:
    sys.exit(str(error))
if os.fork():
    if sys.argv[1] == "closes":
        store.close()
    print("ready", flush=True)
else:
    os.close(1), os.close(2)
sys.stdin.read()
"""
OPEN_TURN = "INSERT INTO turns VALUES ('r1', 'vigil', 'ops', 'm1', 0, NULL, '', '{}', 0)"


def outcomes(journal):
    return [turn.outcome for turn in journal.turns()]


@pytest.mark.parametrize("owner", ["is killed", "closes"])
def test_a_forked_child_does_not_keep_the_directory(tmp_path, owner):
    with Cli(tmp_path).start("-c", HOLDER, owner, program=sys.executable) as holder:
        holder.wait_for(lambda: holder.stdout)
        if owner == "is killed":
            assert is_in_use(tmp_path / "state")
            holder.stop(signal.SIGKILL, expect=-signal.SIGKILL)
        assert not is_in_use(tmp_path / "state")
        SqliteStore.open(tmp_path / "state").close()


def test_the_owners_own_process_cannot_shake_the_lock_off(tmp_path):
    """A record lock goes when its process closes any descriptor of the file."""
    with closing(SqliteStore.open(tmp_path / "state")):
        assert is_in_use(tmp_path / "state")
        descriptors = len(os.listdir("/dev/fd"))
        assert all(is_in_use(tmp_path / "state") for _ in range(100))
        assert len(os.listdir("/dev/fd")) <= descriptors
        with pytest.raises(JournalError, match="another runtime"):
            SqliteStore.open(tmp_path / "state")
        other = Cli(tmp_path).run("-c", HOLDER, "closes", program=sys.executable, expect=None)
    assert "another runtime" in other.stderr


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [(lambda lock: lock.write_text("4242\n"), "Delete it"), (os.mkdir, "permissions")],
)
def test_an_unusable_lock_is_named(tmp_path, spoil, remedy):
    spoil(tmp_path / "journal.lock")
    for use in (is_in_use, SqliteStore.open):
        with pytest.raises(JournalError, match=f"journal.lock.*{remedy}"):
            use(tmp_path)


def test_a_reader_does_not_take_a_later_runtimes_turn_for_a_killed_one(tmp_path):
    SqliteStore.open(tmp_path).close()
    with open_reader(tmp_path) as journal, closing(SqliteStore.open(tmp_path)) as store:
        store.database.execute(OPEN_TURN)
        assert outcomes(journal) == []


@pytest.mark.parametrize("answers", [(True, False), (False, True)], ids=["stops", "starts"])
def test_nor_the_turn_of_one_that_comes_or_goes_as_it_opens(tmp_path, monkeypatch, answers):
    with closing(SqliteStore.open(tmp_path)) as store:
        store.database.execute(OPEN_TURN)
    with open_reader(tmp_path) as journal:
        assert outcomes(journal) == ["cancelled"]
    remaining = iter(answers)
    monkeypatch.setattr(queries, "is_in_use", lambda directory: next(remaining))
    with open_reader(tmp_path) as journal:
        assert outcomes(journal) == []
