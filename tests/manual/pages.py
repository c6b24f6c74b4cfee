"""The manual's examples: each fenced block of each page, and each file in docs/examples.

A test takes its examples with `@examples(...)`, by what they hold rather than by where they stand.
`test_pages.py` fails for an example that no test takes.
"""

import re
import textwrap
from dataclasses import dataclass

import pytest

from tests.support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"(?ms)^ *(`{3,}|~{3,})(\w*)[^\n]*\n(.*?)^ *\1 *$")


@dataclass(frozen=True)
class Example:
    place: str  # The file's name, and for a block its line.
    language: str
    text: str

    def __str__(self):
        return self.place

    def matches(self, language, holding="", *, lacking=None):
        is_excluded = lacking and re.search(lacking, self.text, re.M)
        return self.language == language and re.search(holding, self.text, re.M) and not is_excluded


def _blocks(page):
    source = page.read_text()
    for found in FENCED.finditer(source):
        line = source.count("\n", 0, found.start()) + 1
        yield Example(f"{page.name}:{line}", found[2] or "text", textwrap.dedent(found[3]))


EXAMPLES = [block for page in PAGES for block in _blocks(page)] + [
    Example(file.name, "file", file.read_text())
    for file in sorted((ROOT / "docs/examples").iterdir())
    if file.is_file()
]
TAKEN = set()


def find(language, holding="", *, lacking=None):
    """The examples in a language that match one regular expression, and not another."""
    return [each for each in EXAMPLES if each.matches(language, holding, lacking=lacking)]


def examples(language, holding="", *, lacking=None, where=bool):
    """Run a test for each such `example`. If there is none, it fails, as its page has changed."""
    found = list(filter(where, find(language, holding, lacking=lacking)))
    TAKEN.update(found)
    return pytest.mark.parametrize("example", found or [f"none holds {holding}"], ids=str)
