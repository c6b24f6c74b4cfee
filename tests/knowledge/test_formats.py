"""Each format is cut at its headings, and includes nothing."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from nunchi_actors.knowledge import formats

SAME = {
    "a.md": "# Café\n\nOpen daily.\n\n## Hours\n\nFrom nine.\n\n# Staff\n\nTwo cooks.\n",
    "b.MD": "---\ntitle: Café\n---\nOpen daily.\n\nHours\n-----\nFrom nine.\n# Staff\nTwo cooks.",
    "spaces.md": "--- \ntitle: 'Café' \n---\t\nOpen daily.\n## Hours\nFrom nine.\n"
    "# Staff\nTwo cooks.",
    "c.rst": "====\nCafé\n====\n\nOpen daily.\n\nHours\n-----\n\nFrom nine.\n\n"
    "=====\nStaff\n=====\n\nTwo cooks.\n",
    "d.html": "<title>Site</title><style>p{}</style><nav>Home</nav><h1>Café</h1><p>Open daily."
    "</p><script>x()</script><h2>Hours</h2>From nine.<!-- no --><h1>Staff</h1><p>Two cooks.",
    "e.htm": "<head><title>Café</title></head><p>Open daily.</p><h2><a href='#h'>Hours</a></h2>"
    "<p>From nine.</p>",
}
PARTS = [
    ("Café", None, "Open daily."),
    ("Café > Hours", None, "From nine."),
    ("Staff", None, "Two cooks."),
]


def read(folder, name, data):
    (path := folder.resolve() / name).write_bytes(data)
    return formats.read(path)


def pdf(*pages, password=None):
    writer = PdfWriter()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    resources = DictionaryObject({NameObject(k): NameObject(v) for k, v in font.items()})
    for key in "/F1", "/Font":
        resources = DictionaryObject({NameObject(key): resources})
    for number, (bookmark, text) in enumerate(pages):
        page, content = writer.add_blank_page(600, 800), ContentStream(None, writer)
        content.set_data(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = resources
        page.replace_contents(content)
        if bookmark:
            writer.add_outline_item(title=bookmark, page_number=number)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-256")
    writer.write(out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize("name", SAME)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_format_gives_the_same_parts(tmp_path, name, encoding, line_end):
    parts = read(tmp_path, name, SAME[name].replace("\n", line_end).encode(encoding))
    assert parts == PARTS[: 2 if name == "e.htm" else 3]


def test_a_comment_in_code_is_no_heading_and_a_lone_heading_is_kept(tmp_path):
    parts = read(tmp_path, "a.md", b"# Run\n```sh\n# not this\n```\n# Closed on Sundays\n")
    assert [heading for heading, _, _ in parts] == ["Run", "Closed on Sundays"]


def test_html_is_read_in_the_charset_that_it_states(tmp_path):
    text = "배포는 금요일에 하지 않습니다. 월요일 아침에 다시 시도해 주세요."
    page = f'<meta charset="euc-kr"><p>{text}</p>'.encode("euc-kr")
    assert read(tmp_path, "a.html", page) == [("", None, text)]


@pytest.mark.parametrize("password", [None, ""])
def test_a_pdf_has_pages_and_bookmarks(tmp_path, password):
    data = pdf(("Ovens", "Preheat."), (None, "Bake."), ("Sinks", "Rinse."), password=password)
    expected = [("Ovens", 1, "Preheat."), ("Ovens", 2, "Bake."), ("Sinks", 3, "Rinse.")]
    assert read(tmp_path, "a.pdf", data) == expected
    with pytest.raises(ValueError, match="scan"):
        read(tmp_path, "a.pdf", pdf((None, "")))


def test_nothing_is_included_and_unknown_directives_keep_their_text(tmp_path):
    (other := tmp_path / "other").write_text("Walrus\n======\n\nwalrus\n")
    rest = f".. include:: {other}\n\n.. raw:: html\n   :file: {other}\n\n.. seealso:: kept\n"
    html = f'<iframe src="{other}"></iframe><object data="{other}"></object>kept'
    for name, text in ("a.rst", rest), ("a.html", html):
        parts = str(read(tmp_path, name, text.encode()))
        assert "kept" in parts and "walrus" not in parts.lower()


@given(
    st.lists(st.tuples(st.sampled_from(["a", "word ", "\n", "\n\n", "字。"]), st.integers(0, 999)))
)
def test_cutting_loses_nothing_and_bounds_each_piece(runs):
    text = "".join(piece * times for piece, times in runs)
    pieces = list(formats.cut(text))
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= formats.PASSAGE_CHARACTERS for piece in pieces)
