"""A runtime that cannot store what it took, or whose files are taken from it, says so."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.journal.sqlite import SqliteStore
from nunchi_actors.journal.store import SettingRow
from nunchi_actors.operator.control import ControlSocket
from tests.support.command import Cli
from tests.support.model_server import ModelServer
from tests.support.rooms import Scene

CONFIGURATION = """
state_directory = "state"
[[agents]]
id = "vigil"
transport = {{ kind = "stdio" }}
attention = {{ kind = "off" }}
participant = {{ kind = "openai", model = "m", base_url = "{url}" }}
manners = false
"""
UNSTORED = r"Not stored: 100 events, 1 delete \(the deleted text may still be in the journal\)"


@pytest.fixture
def cli(tmp_path):
    with ModelServer({"kind": "message", "text": "hello"}) as model:
        cli = Cli(tmp_path)
        cli.configure(CONFIGURATION.format(url=model.openai_url))
        yield cli


def refuse_events(state):
    with closing(sqlite3.connect(state / "journal.db")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON events"
            " BEGIN SELECT raise(ABORT, 'the disk is full'); END"
        )


async def take_what_cannot_be_stored(scene, state):
    await scene.turn("secret")
    await scene.runtime.flush()
    refuse_events(state)
    for number in range(100):
        message = nunchi.Message(id=f"m{number}", author_id="zoe", text="hi")
        await scene.room.observe(message, context_only=True)
    await scene.room.delete("secret")


@pytest.mark.parametrize("ending", ["leaves", "is cancelled", "flushes"])
async def test_however_the_block_ends_it_raises_what_was_not_stored(tmp_path, ending):
    complaint = f"the disk is full. {UNSTORED}"
    with pytest.raises(nunchi.JournalError, match=complaint), trio.CancelScope() as scope:
        async with Scene().open(tmp_path) as scene:
            await take_what_cannot_be_stored(scene, tmp_path)
            if ending == "flushes":
                await scene.runtime.flush()
            elif ending == "is cancelled":
                scope.cancel()
                await trio.sleep_forever()


async def test_the_programs_own_error_comes_out_and_the_loss_is_logged(tmp_path, caplog):
    with pytest.raises(KeyError):
        async with Scene().open(tmp_path) as scene:
            await take_what_cannot_be_stored(scene, tmp_path)
            raise KeyError
    assert "Not stored: 100 events, 1 delete" in caplog.text


async def test_a_row_that_no_retry_could_store_ends_the_runtime(tmp_path):
    with pytest.raises(nunchi.JournalError, match=r"surrogates.*Not stored: 1 change"):
        async with Scene().open(tmp_path) as scene:
            scene.runtime._commons.journal.write(SettingRow("pauses", "\ud800"))
            await trio.sleep_forever()


def test_a_signal_does_not_pass_a_loss_for_a_clean_stop(cli):
    with cli.start("run") as process:
        process.send({"id": "secret", "author": "zoe", "text": "hunter2"})
        process.wait_for(lambda: [turn["outcome"] for turn in cli.turns()] == ["sent"])
        refuse_events(cli.directory / "state")
        process.send(*({"id": f"m{n}", "author": "zoe", "text": "hi"} for n in range(100)))
        process.send({"control": "delete", "id": "secret"}, "not JSON")
        process.wait_for_log("line 103")  # So the lines before it have been taken.
        done = process.stop(signal.SIGTERM, expect=1)
    assert "Not stored: 100 events, 1 delete" in done.stderr
    assert len(done.rows) == 1


def replace(path):
    path.with_name("other").touch()
    path.with_name("other").replace(path)


def swap_for_a_copy(state):
    shutil.copytree(state.rename(state.with_name("old")), state)


SPOILERS = {
    "directory deleted": shutil.rmtree,
    "directory moved": lambda state: state.rename(state.with_name("old")),
    "directory swapped for a copy": swap_for_a_copy,
    "journal replaced": lambda state: replace(state / "journal.db"),
    "lock replaced": lambda state: replace(state / "journal.lock"),
    **{
        f"{name} deleted": lambda state, name=name: os.unlink(state / name)
        for name in ("journal.db", "journal.db-wal", "journal.db-shm", "journal.lock")
    },
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize("moment", ["while the agent thinks", "during the intent's commit"])
async def test_nothing_is_sent_once_the_files_are_not_the_runtimes(
    tmp_path, monkeypatch, spoil, moment
):
    state, commit = tmp_path / "state", SqliteStore.commit

    def commit_and_spoil(store):
        commit(store)
        if store.database.execute("SELECT 1 FROM effects").fetchone():
            spoil(state)

    with pytest.raises(nunchi.JournalError, match="deleted, moved or replaced while it ran"):
        async with Scene().open(state) as scene:
            thinking, release = scene.hold("speak")
            await scene.say("m1")
            await thinking.wait()
            await scene.runtime.flush()
            if moment == "while the agent thinks":
                spoil(state)
            else:
                monkeypatch.setattr(SqliteStore, "commit", commit_and_spoil)
            release.set()
            await scene.room.wait_idle()
    assert scene.sent == []
    if moment == "while the agent thinks" and (tmp_path / "old").exists():
        with nunchi.open_reader(tmp_path / "old") as reader:
            assert [story.action for story in reader.explain("m1").turns] == [None]


async def test_a_backup_put_in_place_during_a_run_is_not_mixed_with_that_runs_log(tmp_path):
    async with Scene().open(tmp_path) as scene:
        await scene.turn("backed up")
    shutil.copy(tmp_path / "journal.db", tmp_path / "backup")
    with pytest.raises(nunchi.JournalError, match=r"journal\.db was deleted, moved or replaced"):
        async with Scene().open(tmp_path) as scene:
            await scene.turn("later")
            await scene.runtime.flush()
            (tmp_path / "backup").replace(tmp_path / "journal.db")
            await trio.sleep_forever()  # An idle runtime finds out too.
    with nunchi.open_reader(tmp_path) as reader:
        assert [turn.trigger_event_id for turn in reader.turns()] == ["backed up"]


async def test_a_socket_that_took_its_place_outlives_a_service(tmp_path):
    async with nunchi.open_runtime(tmp_path) as runtime, trio.open_nursery() as second:
        async with trio.open_nursery() as first:
            await first.start(ControlSocket(runtime, tmp_path).serve)
            await second.start(ControlSocket(runtime, tmp_path).serve)
            first.cancel_scope.cancel()
        assert (tmp_path / "control.sock").is_socket()
        second.cancel_scope.cancel()
    assert not (tmp_path / "control.sock").exists()


def test_the_first_process_gives_way_to_a_second_in_a_new_directory(cli):
    message = {"id": "m1", "author": "zoe", "text": "hi"}
    with cli.start("run") as first:
        first.wait_for_log("ready")
        first.popen.send_signal(signal.SIGSTOP)  # So that it finds out after the second starts.
        shutil.rmtree(cli.directory / "state")
        with cli.start("run") as second:
            second.wait_for_log("ready")
            for process in (first, second):
                process.send(message)
            second.wait_for(lambda: second.rows)
            done = first.stop(signal.SIGCONT, expect=1)
            assert (done.rows, "is no longer this runtime's" in done.stderr) == ([], True)
            cli.run("status")
            assert [turn["outcome"] for turn in cli.turns()] == ["sent"]
            second.finish()
    cli.run("verify")
