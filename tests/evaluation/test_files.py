"""A report replaces an earlier report, and nothing else."""

import pytest

from nunchi_actors.errors import NunchiError
from nunchi_actors.evaluation.files import check_writable


@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("nunchi.toml", b"[[agents]]"),
        ("journal.db", b"SQLite format 3\0\xff"),
        ("irc.log", b"<zoe> hi"),
    ],
)
def test_another_file_is_refused(tmp_path, name, data, is_linked):
    (path := tmp_path / name).write_bytes(data)
    (link := tmp_path / "link.html").symlink_to(path)
    with pytest.raises(NunchiError, match="is not a report"):
        check_writable(link if is_linked else path)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.XML", b"torn"), ("page", b"<!doctype html>"), ("grades", b"<?xml "), ("mktemp", b"")],
)
def test_a_report_or_an_empty_file_may_be_replaced(tmp_path, name, data):
    (path := tmp_path / name).write_bytes(data)
    check_writable(path)
    assert path.read_bytes() == data
