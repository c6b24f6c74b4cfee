import math
import os
import pty
from contextlib import suppress

import pytest
import trio
import trio.testing

from nunchi_actors.errors import TransportError
from nunchi_actors.transports.stdio import LineWriter, read_some


@pytest.fixture
def pipe():
    ends = os.pipe()
    yield ends
    for end in ends:
        with suppress(OSError):
            os.close(end)


def take_all(descriptor):
    os.set_blocking(descriptor, False)
    taken = b""
    with suppress(BlockingIOError):
        while True:
            taken += os.read(descriptor, 1 << 20)
    return taken


async def test_a_file_and_the_null_device_are_read_to_their_end(tmp_path):
    (tmp_path / "in").write_bytes(b"abc")
    with (tmp_path / "in").open() as file, open(os.devnull) as null:  # noqa: ASYNC230
        assert [await read_some(file.fileno()) for _ in range(2)] == [b"abc", b""]
        assert await read_some(null.fileno()) == b""


async def test_a_terminal_stays_blocking_and_a_read_can_be_cancelled(autojump_clock):
    keyboard, terminal = pty.openpty()
    with trio.move_on_after(1) as waiting:
        await read_some(terminal)
    assert waiting.cancelled_caught
    assert (await LineWriter(terminal).write("hello", math.inf)).status == "sent"
    assert os.get_blocking(terminal)
    os.close(keyboard)
    os.close(terminal)


async def test_long_lines_from_many_writers_do_not_mix(pipe, nursery):
    writer = LineWriter(pipe[1])
    lines = [letter * 100_000 for letter in "abc"]
    for line in lines:
        nursery.start_soon(writer.write, line, math.inf)
    received = b""
    while received.count(b"\n") < len(lines):
        received += await read_some(pipe[0])
    assert sorted(received.decode().split()) == lines


async def test_a_stalled_reader_gets_truthful_results_and_a_clean_next_line(pipe, autojump_clock):
    writer = LineWriter(pipe[1])
    assert (await writer.write("x" * 1_000_000, math.inf)).status == "unknown"
    assert (await writer.write("never begun", math.inf)).status == "failed"
    with trio.move_on_after(3600) as waiting:
        await writer.ready()
    assert waiting.cancelled_caught

    assert set(take_all(pipe[0])) == set(b"x")
    assert (await writer.write("next", math.inf)).status == "sent"
    assert take_all(pipe[0]) == b"\nnext\n"
    writer.raise_if_broken()


async def test_nothing_is_written_after_the_deadline(pipe):
    assert (await LineWriter(pipe[1]).write("late", trio.current_time() - 1)).status == "failed"
    assert take_all(pipe[0]) == b""


async def test_a_closed_reader_fails_the_post_and_breaks_the_writer(pipe):
    writer = LineWriter(pipe[1])
    with open(os.devnull) as null:  # noqa: ASYNC230
        os.dup2(null.fileno(), pipe[0])
    await writer.ready()
    assert (await writer.write("hello", math.inf)).status == "failed"
    with pytest.raises(TransportError, match="standard output"):
        writer.raise_if_broken()
