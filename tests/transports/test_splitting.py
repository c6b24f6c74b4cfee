import re
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nunchi_actors.transports.common import splitting
from nunchi_actors.transports.common.splitting import split

contents = partial(splitting.contents, limit=2000)
LENGTHS = [len, lambda text: len(text.encode()), lambda text: len(text.encode("utf-16-le")) // 2]

PIECES = [
    "`",
    "``",
    "```",
    "```py\n",
    "\n```\n",
    "\n",
    "\n\n",
    " ",
    "word",
    "é",
    "👩‍👩‍👧",
    "x" * 70,
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=12), max_size=120).map("".join)
# With no white space to cut at, and long enough to need many cuts.
dense = st.lists(st.sampled_from(["`", "```", "x"]), min_size=150, max_size=400).map("".join)


@settings(max_examples=300, deadline=None)
@given(texts | dense, st.integers(64, 200), st.sampled_from(LENGTHS))
def test_no_text_is_lost_and_every_part_fits_with_its_fences_balanced(text, limit, length):
    parts = split(text, limit, length)
    assert "".join(part.body for part in parts) == text
    for part in parts:
        assert length(part.content) <= limit
        assert re.fullmatch(r"(```[\w+#.-]*\n)?", part.opening)
        assert part.closing in ("", "```", "\n```")
        assert len(parts) == 1 or part.content.count("```") % 2 == 0
    assert sum(part.body.count("```") for part in parts) == text.count("```")


@settings(max_examples=40, deadline=None)
@given(texts, st.integers(1, 30))
def test_what_is_posted_fits_discord_and_is_never_blank(text, repeats):
    posts = contents(text * repeats)
    assert all(len(post.strip()) > 0 and len(post) <= 2000 for post in posts)
    remaining = iter("".join(posts))
    assert all(character in remaining for character in "".join((text * repeats).split()))


def test_text_that_fits_is_left_alone():
    for text in ("```unclosed", "👍" * 2000):
        assert contents(text) == [text]


def test_a_long_block_is_cut_between_lines_and_keeps_its_language():
    lines = [f"    value_{number} = compute({number})" for number in range(300)]
    posts = contents("Here:\n```python\n" + "\n".join(lines) + "\n```\nDone.")
    assert len(posts) == 5
    assert all(post.startswith("```python\n    value_") for post in posts[1:])
    assert [line for post in posts for line in post.split("\n") if "value_" in line] == lines


@pytest.mark.parametrize("length", range(1980, 2002))
def test_a_block_that_ends_near_the_limit_leaves_no_empty_block(length):
    text = "```\n" + "a\n" * 900 + "b" * (length - 1808) + "\n```\nand " + "more " * 20
    for post in contents(text):
        assert len(post) <= 2000
        assert all(block.strip() for block in post.split("```")[1::2])


def test_cuts_prefer_paragraphs_then_lines_then_words():
    words = "word " * 250
    assert contents(f"{words}\n\nshort\n{words}")[0] == f"{words}\n\n"
    assert contents(f"{words}\n{words}")[0] == f"{words}\n"
    assert contents("x" + words * 2)[0].endswith("word ")


def test_a_joined_emoji_stays_whole():
    family = "👩‍👩‍👧"
    assert all(post.replace(family, "") in ("", "ab") for post in contents("ab" + family * 900))
