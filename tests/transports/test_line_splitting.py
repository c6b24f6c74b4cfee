import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.transports.lines.splitting import Line, LineSplitter

TEXT = '{"text": "héllo 👋"}\n\n  \n{"text": "a\u2028b"}\n'
LINES = [Line(1, '{"text": "héllo 👋"}'), Line(4, '{"text": "a\u2028b"}')]
SAVED = {
    "plain": TEXT.encode(),
    "no final newline": TEXT.rstrip().encode(),
    "mark": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "unmarked little-endian": TEXT.encode("utf-16-le"),
    "unmarked big-endian": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
}


def split(*chunks, **options):
    splitter = LineSplitter(**options)
    return [line for chunk in (*filter(None, chunks), b"") for line in splitter.feed(chunk)]


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_is_saved_and_wherever_it_is_cut(saved):
    for cut in range(len(saved)):
        assert split(saved[:cut], saved[cut:]) == LINES
    assert split(*(bytes([byte]) for byte in saved)) == LINES


def test_files_joined_with_their_marks_read_as_one():
    assert split("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig")) == [
        Line(1, "a"),
        Line(2, "b"),
    ]


def test_a_short_first_line_is_not_held_back():
    assert LineSplitter().feed(b"hi\n") == [Line(1, "hi")]


def test_bytes_that_are_not_utf8_are_read_as_windows_text_and_flagged():
    assert split("café €\n".encode("cp1252")) == [Line(1, "café €", False)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("first", ["hi", "上海 😊 ok", '{"text": "héllo"}'])
def test_a_live_pipe_gives_each_line_as_it_is_written(encoding, first):
    splitter, encoder = LineSplitter(), codecs.getincrementalencoder(encoding)()
    for number, text in enumerate([first, "上", "?!?!"], 1):
        assert splitter.feed(encoder.encode(f"{text}\r\n")) == [Line(number, text)]


def test_a_binary_line_is_refused_as_such_and_costs_the_next_nothing():
    binary, after = split(b"\x81\x00\x00\x00\x8d\nnext\n")
    assert (binary.text, "binary" in binary.problem, after) == (None, True, Line(2, "next"))


def test_noise_that_starts_like_a_mark_does_not_spoil_the_next_line():
    assert split(b"\xff\xfe noise\nnext\n")[1] == Line(2, "next")


def test_an_oversized_line_is_refused_once_and_before_its_end():
    splitter = LineSplitter(max_bytes=10)
    assert splitter.feed(b"0123456789\n" + b"x" * 11) == [Line(1, "0123456789"), Line(2, None)]
    assert splitter.feed(b"x" * 100) == []
    assert splitter.feed(b"x\nnext\n") == [Line(3, "next")]


@given(st.lists(st.binary(max_size=40)))
def test_any_bytes_give_storable_lines_in_order(chunks):
    lines = split(*chunks, max_bytes=30)
    numbers = [line.number for line in lines]
    assert numbers == sorted(set(numbers))
    assert all(line.text is None or line.text.encode() for line in lines)
