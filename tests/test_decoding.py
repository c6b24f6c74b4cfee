"""Bytes become the text that was saved, in each place that reads people's files."""

import codecs
import random
import zlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nunchi_actors.config.files import read_source
from nunchi_actors.decoding import NotText, decode
from nunchi_actors.errors import ConfigError
from nunchi_actors.evaluation.logs import sources
from nunchi_actors.evaluation.logs.log import LogError
from nunchi_actors.transports.lines.splitting import LineSplitter

BINARY = {
    "zeros": bytes(100),
    "picture": b"\x89PNG\r\n\x1a\n" + bytes(100),
    "every byte": bytes(range(256)),
    "compressed": zlib.compress(random.Random(0).randbytes(2000)),
}


def as_log(data, _):
    return sources.decode(data)


def as_lines(data, _):
    splitter = LineSplitter()
    return "".join(f"{line.text}\n" for line in splitter.feed(data) + splitter.feed(b""))


def as_configuration(data, tmp_path):
    (tmp_path / "a.toml").write_bytes(data)
    return read_source(tmp_path / "a.toml").text


@pytest.mark.parametrize("read", [as_log, as_lines])
@pytest.mark.parametrize("text", ["zoe: „Viel Spaß“ für alle\n", "zoe: the “CAFÉ” is open\n"])
def test_windows_text_is_not_read_as_utf8_where_two_of_its_bytes_happen_to_fit(read, text):
    assert read(text.encode("cp1252"), None) == text


@pytest.mark.parametrize("read", [as_log, as_lines, as_configuration])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("opening", ["李", "😊", "上海" * 20])
def test_utf16_need_not_start_with_ascii(read, encoding, opening, tmp_path):
    text = f"{opening}: is the deploy done?\nzoe: yes\n"
    assert read(text.encode(encoding), tmp_path) == text


@pytest.mark.parametrize("read", [as_log, as_lines])
def test_a_windows_line_does_not_spoil_the_utf8_lines_around_it(read):
    data = "zoe: “héllo” 👋\n".encode() + "max: café\n".encode("cp1252") + "zoe: é\n".encode()
    assert read(data, None) == "zoe: “héllo” 👋\nmax: café\nzoe: é\n"


@pytest.mark.parametrize("data", BINARY.values(), ids=BINARY)
def test_a_binary_file_is_refused_as_such(data, tmp_path):
    with pytest.raises(LogError, match="binary"):
        as_log(data, None)
    with pytest.raises(ConfigError, match="binary"):
        as_configuration(data, tmp_path)


# Zeros are left out, since ASCII with a zero after each letter is also UTF-16.
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.integers(1, 300))
@example("\x02hi\x02", 1)
@example("?!?!", 1)
@example("¯\\_(ツ)_/¯", 1)
@example("a→b≠c ", 1)
@example("# coding: cp1252\né", 1)
@example("+/v8 hi", 1)
def test_valid_utf8_is_never_misread_or_refused(text, repeats):
    text = text.lstrip("\ufeff") * repeats
    for stated in (None, "cp1251", "utf-16-le"):
        assert decode(text.encode(), stated).text == text
    assert decode(codecs.BOM_UTF8 + text.encode()).text == text


@pytest.mark.parametrize("text", ["hello\0", "a\0", '{"author": "zoe", "text": "a\0b\0c"}'])
def test_a_stray_zero_leaves_utf8_what_it_is(text):
    assert decode(text.encode()).text == text


@pytest.mark.parametrize("text", ["é ", "café €", "ÀÉÎÕÜ", "ÀÉÎÕÜ "])
def test_short_windows_text_is_not_taken_for_utf16(text):
    decoded = decode(text.encode("cp1252"))
    assert (decoded.text, decoded.is_unicode) == (text, False)


@given(st.text("abc éüñß€“”", max_size=30))
def test_windows_text_of_any_length_is_read(text):
    assert decode(f"é {text}".encode("cp1252")).text == f"é {text}"


@given(st.binary(), st.sampled_from([None, "shift_jis", "utf-7", "hex", "no-such-thing"]))
def test_any_bytes_give_storable_text_or_a_refusal(data, stated):
    try:
        text = decode(data, stated).text
    except NotText:
        return
    assert text.encode().decode() == text
