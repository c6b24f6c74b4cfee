"""Cuts a document into passages, in a process of its own that can be killed.

`main` answers each line of standard input, which is a path in JSON, with one line of JSON: a
list of parts, or a string that says why there are none.
"""

import io
import json
import logging
import re
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nunchi_actors.decoding import decode
from nunchi_actors.rules.text import shorten, storable

Part = tuple[str, int | None, str]  # The headings, the page of a PDF, and the text.

PASSAGE_CHARACTERS = 900  # About what the embedding model reads.
MAX_CHARACTERS = 5_000_000
MAX_PDF_BYTES = 100_000_000
MAX_OTHER_BYTES = 10_000_000
_MEMORY_BYTES = 2 * 1024**3
_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_FRONT_MATTER = re.compile(r"\A(---|\+\+\+)[ \t]*\n(\w[\w-]* ?[:=].*?)\n\1[ \t]*\n", re.DOTALL)
_LINK = re.compile(r"!?\[([^][]*)\]\([^()]*\)")
_TITLE = re.compile(r"(?m)^title ?[:=] *[\"']?(.*?)[\"']?[ \t]*$")


def _text(data: bytes, stated: str | None = None) -> str:
    return re.sub("\r\n?", "\n", decode(data, stated).text).replace("\0", "")


def _sections(lines: list[str], titles: Iterable[tuple[int, int, int, str]]) -> Iterator[Part]:
    """Split lines at titles, each given as its first line, the line after it, level and text."""
    above: dict[int, str] = {}
    start = 0
    for first, after, level, title in [*titles, (len(lines), 0, 0, "")]:
        heading, text = " > ".join(filter(None, above.values())), "\n".join(lines[start:first])
        is_alone = not text.strip() and above and level <= max(above)
        yield heading, None, above[max(above)] if is_alone else text
        above = {n: name for n, name in above.items() if n < level} | {level: title}
        start = after


def _markdown(text: str) -> Iterator[Part]:
    from markdown_it import MarkdownIt

    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if (title := _TITLE.search(front[2])) and not text.lstrip().startswith("# "):
            text = f"# {title[1]}\n{text}"
    tokens = MarkdownIt().disable("inline").parse(text)
    titles = [
        (token.map[0], token.map[1], int(token.tag[1]), _LINK.sub(r"\1", tokens[at + 1].content))
        for at, token in enumerate(tokens)
        if token.type == "heading_open" and token.map and token.level == 0
    ]
    return _sections(text.split("\n"), titles)


def _rest(data: bytes) -> Iterator[Part]:
    """Only the titles come from the parser, which would drop the text of Sphinx's directives."""
    from docutils import core, nodes

    # All three are documented settings. The last keeps a `docutils.conf` from undoing the others.
    inert = {"file_insertion_enabled": False, "raw_enabled": False, "_disable_config": True}
    lenient = {"report_level": 5, "halt_level": 5, "line_length_limit": MAX_OTHER_BYTES}
    plain = {"doctitle_xform": False, "syntax_highlight": "none"}
    lines = _text(data).splitlines()
    tree = core.publish_doctree("\n".join(lines), settings_overrides=inert | lenient | plain)

    def titles(parent: nodes.Element, level: int) -> Iterator[tuple[int, int, int, str]]:
        for section in parent.children:
            if isinstance(section, nodes.section) and (underline := section[0].line):
                has_overline = underline > 2 and lines[underline - 3] == lines[underline - 1]
                yield underline - 2 - has_overline, underline, level, section[0].astext()
                yield from titles(section, level + 1)

    return _sections(lines, titles(tree, 1))


def _html(data: bytes) -> Iterator[Part]:
    from bs4 import BeautifulSoup
    from bs4.dammit import EncodingDetector
    from markdownify import MarkdownConverter

    stated = EncodingDetector.find_declared_encoding(data, is_html=True)
    page = BeautifulSoup(_text(data, stated), "html.parser")
    if page.title and not page.h1:
        page.title.name = "h1"
    for clutter in page.select("script, style, template, nav, svg, title, a.headerlink"):
        clutter.extract()
    converter = MarkdownConverter(
        heading_style="atx", strip=["img"], escape_asterisks=False, escape_underscores=False
    )
    return _markdown(converter.convert_soup(page))


def _pdf(data: bytes) -> Iterator[Part]:
    """Each page stands under the last bookmark that points to it or to an earlier page."""
    from pypdf import PdfReader

    reader = PdfReader(io.BytesIO(data))

    def bookmarks(items: Any, above: str) -> Iterator[tuple[int | None, str]]:
        title = above
        for item in items:
            if isinstance(item, list):
                yield from bookmarks(item, f"{title} > ")
            else:
                yield reader.get_destination_page_number(item), (title := f"{above}{item.title}")

    headings, heading = dict(bookmarks(reader.outline, "")), ""
    for number, page in enumerate(reader.pages):
        yield (heading := headings.get(number, heading)), number + 1, page.extract_text()


def _plain(data: bytes) -> Iterator[Part]:
    yield "", None, _text(data)


def _unsupported(data: bytes) -> Iterator[Part]:
    raise ValueError("this format is not read; save it as PDF, HTML or Markdown")


READERS: dict[str, Callable[[bytes], Iterator[Part]]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), lambda data: _markdown(_text(data))),
    **dict.fromkeys((".txt", ".text"), _plain),
    **dict.fromkeys((".rst", ".rest"), _rest),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".epub"), _unsupported),
    ".pdf": _pdf,
}


def cut(text: str) -> Iterator[str]:
    """Cut text into pieces of about equal length, each at the strongest break near its end."""
    start = 0
    while start < len(text):
        end = len(text)
        if (left := end - start) > PASSAGE_CHARACTERS:
            size = min(PASSAGE_CHARACTERS, left * 2 // 3)  # So that no scrap is left over.
            found = (text.rfind(mark, start + size // 3, start + size) for mark in _BREAKS)
            end = next((at + 1 for at in found if at >= 0), start + size)
        if piece := text[start:end].strip():
            yield piece
        start = end


def read(path: Path) -> list[Part]:
    """Return a file's passages. Raises whatever its parser does."""
    if path.resolve() != path:
        raise ValueError("it has become a link")
    reader = READERS.get(path.suffix.lower(), _plain)
    if path.stat().st_size > (limit := MAX_PDF_BYTES if reader is _pdf else MAX_OTHER_BYTES):
        raise ValueError(f"it is larger than {limit // 1_000_000} MB")
    parts = [
        (shorten(storable(" ".join(heading.split())), 200), page, storable(piece))
        for heading, page, text in reader(path.read_bytes())
        for piece in cut(text)
    ]
    if sum(len(text) for _, _, text in parts) > MAX_CHARACTERS:
        raise ValueError(f"it has more than {MAX_CHARACTERS:,} characters of text")
    if not parts and reader is _pdf:
        raise ValueError("it has no text; a scan needs text recognition first")
    return parts


def main() -> None:
    logging.disable()
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    print("ready", flush=True)
    for line in sys.stdin:
        try:
            answer: list[Part] | str = read(Path(json.loads(line)))
        except Exception as error:  # The parsers' errors have no common class.
            answer = getattr(error, "strerror", None) or str(error)[:200] or type(error).__name__
        print(json.dumps(answer), flush=True)
