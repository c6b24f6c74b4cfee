"""Signals, kills, and streams or disks that give out."""

import json
import os
import resource
import select
import signal

import pytest

from tests.cli.stage import Stage, line
from tests.support.command import wait_until

LONG_POST = {"kind": "message", "text": "word " * 4000}


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.fixture
def narrow_pipe():
    """A pipe with room for the start of `LONG_POST`, but not for all of it."""
    reading, writing = os.pipe()
    while select.select([], [writing], [], 0)[1]:
        os.write(writing, b"\n" * 4096)
    os.read(reading, 8192)
    with open(reading, "rb", buffering=0) as reader, open(writing, "wb") as writer:
        yield reader, writer


def wait_until_full(writer):
    wait_until(lambda: not select.select([], [writer], [], 0)[1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_turn_and_ends_its_program(tmp_path, number):
    stage = Stage(tmp_path)
    with stage.start("run") as process:
        process.send(line("m1", participant={"hold": "never"}))
        [call] = process.wait_for(stage.calls)
        assert process.stop(number).stdout == ""
    assert not is_alive(call["pid"])
    assert stage.outcomes() == {"m1": "cancelled"}


def test_no_number_of_signals_breaks_a_committed_post(tmp_path, narrow_pipe):
    reader, writer = narrow_pipe
    stage = Stage(tmp_path)
    with stage.start("run", stdout=writer) as process:
        process.send(line("m1", participant=LONG_POST))
        wait_until_full(writer)
        writer.close()
        for count, number in enumerate([signal.SIGINT, signal.SIGINT, signal.SIGTERM], 1):
            process.popen.send_signal(number)
            process.wait_for_log("stopping", count)
        assert json.loads(reader.readall())["text"].split() == LONG_POST["text"].split()
        process.wait()
    assert stage.outcomes() == {"m1": "sent"}


@pytest.mark.slow
def test_a_post_cut_off_by_a_kill_is_unknown_and_never_repeated(tmp_path, narrow_pipe):
    stage = Stage(tmp_path)
    request = line("m1", participant=LONG_POST)
    with stage.start("run", stdout=narrow_pipe[1]) as process:
        process.send(request)
        wait_until_full(narrow_pipe[1])
        process.stop(signal.SIGKILL, expect=-signal.SIGKILL)
    assert stage.run("run", lines=[request]).stdout == ""
    assert stage.outcomes() == {"m1": "unknown"}
    stage.run("verify")


@pytest.mark.slow
def test_full_output_streams_neither_hang_shutdown_nor_count_as_sent(tmp_path, narrow_pipe):
    _, writer = narrow_pipe
    os.write(writer.fileno(), b"\n" * 8192)
    stage = Stage(tmp_path)
    with stage.start("run", stdout=writer, stderr=writer) as process:
        process.send(line("m1"))
        [call] = process.wait_for(stage.calls)
        wait_until(lambda: not is_alive(call["pid"]))
        process.stop()
    assert os.get_blocking(writer.fileno())
    assert stage.outcomes() == {"m1": "cancelled"}


def test_a_closed_output_fails_the_post_and_the_run(tmp_path, narrow_pipe):
    reader, writer = narrow_pipe
    reader.close()
    stage = Stage(tmp_path)
    with stage.start("run", stdout=writer) as process:
        process.send(line("m1"))
        assert "standard output cannot be written" in process.wait(expect=1).stderr
    assert stage.outcomes() == {"m1": "failed"}
    assert stage.run("turns", stdout=writer).stderr == ""


def test_a_second_process_is_kept_out_and_the_first_goes_on(tmp_path):
    stage = Stage(tmp_path)
    with stage.start("run") as first:
        first.wait_for_log("ready")
        second = stage.run("run", lines=[line("m0")], expect=1)
        assert "another runtime is using it" in second.stderr
        first.send(line("m1"))
        first.wait_for(lambda: stage.outcomes() == {"m1": "sent"})
        first.finish()


@pytest.mark.slow
def test_a_journal_that_cannot_grow_fails_the_run_and_keeps_what_it_had(tmp_path):
    stage = Stage(tmp_path)
    stage.run("run", lines=[line("kept")])

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (256 * 1024, 256 * 1024))

    flood = [line(f"m{number}") | {"text": "x" * 300_000} for number in range(3)]
    done = stage.run("run", lines=flood, preexec_fn=limit_files, expect=1)
    assert "journal" in done.stderr.splitlines()[-1]
    assert done.stdout == ""
    assert stage.outcomes()["kept"] == "sent"
    stage.run("verify")
