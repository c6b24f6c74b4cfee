"""A program written against a release keeps working."""

import pytest

from tests.manual.surface import RELEASED, lines


def parse(described):
    return {name: set(words) for name, *words in map(str.split, described)}


def breaks(released, current):
    for name, before in released.items():
        if (now := current.get(name)) is None:
            yield f"{name} is gone"
            continue
        optional = {word for word in now if word.endswith("=")}
        accepted = now | {word.removesuffix("=") for word in optional}
        yield from (f"{name} no longer takes {word}" for word in sorted(before - accepted))
        yield from (f"{name} now needs {word}" for word in sorted(now - optional - before))


def test_every_released_name_argument_and_flag_is_still_there():
    assert list(breaks(parse(RELEASED.read_text().splitlines()), parse(lines()))) == []


@pytest.mark.parametrize(
    ("now", "is_break"),
    [
        ("f 0:a 1:b= c=", False),
        ("f 0:a= 1:b= c= d=", False),
        ("g 0:a 1:b= c=", True),
        ("f 0:a 1:b=", True),
        ("f 0:a 1:b c=", True),
        ("f 0:b= 1:a c=", True),
        ("f 0:a 1:b= c= d", True),
    ],
)
def test_only_additions_pass(now, is_break):
    assert any(breaks(parse(["f 0:a 1:b= c="]), parse([now]))) == is_break
