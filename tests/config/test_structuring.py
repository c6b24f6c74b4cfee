"""Any settings class that a kind may bring is read, and each fault has its key path."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from attrs import field, fields_dict, frozen
from hypothesis import given
from hypothesis import strategies as st

from nunchi_actors.config.parsed import Choice
from nunchi_actors.config.structuring import structure
from nunchi_actors.errors import ConfigError
from nunchi_actors.kinds import Kind
from nunchi_actors.ports.validators import positive


class Mood(StrEnum):
    CALM = "calm"


@frozen(kw_only=True)
class Price:
    input: float = field(validator=positive)
    output: float = field(default=1, validator=positive)


@frozen(kw_only=True)
class Settings:
    words: tuple[str, ...] = ()
    ratio: float | None = None
    headers: Mapping[str, str] = field(factory=dict)
    extra: Mapping[str, Any] = field(factory=dict)
    listen: Literal["all", "addressed"] = "all"
    mood: Mood = Mood.CALM
    noted: Annotated[int, "a note"] = 0
    price: Price | None = None
    prices: Mapping[str, Price] = field(factory=dict)
    memory: bool | Price = True
    fallback: "tuple[Settings, ...]" = ()
    files: tuple[Path, ...] = ()
    key_env: str | None = None


def read(**table):
    return structure(table, Settings, Path("/base"), "t")


def test_each_type_is_read():
    anything = {"a": [1, {"b": True}]}
    assert read(
        words="one",
        ratio=1,
        headers={"x": 7},
        extra=anything,
        listen="addressed",
        mood="calm",
        noted=2.0,
        price={"input": 3},
        memory={"input": 2},
        fallback=[{"files": ["a"]}, {"memory": False}],
        key_env=None,
    ) == Settings(
        words=("one",),
        ratio=1,
        headers={"x": "7"},
        extra=anything,
        listen="addressed",
        noted=2,
        price=Price(input=3),
        memory=Price(input=2),
        fallback=(Settings(files=(Path("/base/a"),)), Settings(memory=False)),
    )


@pytest.mark.parametrize(
    ("table", "problems"),
    [
        ({"words": ["a", {}, {}]}, ["t.words: each item must be a string, not a table"]),
        ({"ratio": True}, ["t.ratio: must be a number, not true or false"]),
        ({"headers": {"x": []}}, ["t.headers.x: must be a string, not a list"]),
        ({"extra": "x"}, ["t.extra: must be a table, not a string"]),
        ({"mood": "x"}, ['t.mood: must be one of "calm"']),
        (
            {"price": {"inptu": 1}},
            ["t.price.input: is missing", "t.price.inptu: unknown key; did you mean input?"],
        ),
        ({"prices": {"m": {}}}, ["t.prices.m.input: is missing"]),
        (
            {"memory": {"input": 0, "output": 0}},
            [f"t.memory.{key}: must be a number above zero, not 0" for key in ("input", "output")],
        ),
        (
            {"fallback": [{}, {"price": 3}]},
            ["t.fallback[1].price: must be a table, not a whole number"],
        ),
        (
            {"fallback": {"key_env": "sk-123"}},
            ["t.fallback.key_env: must be the name of an environment variable, not its value"],
        ),
    ],
)
def test_each_fault_has_its_path(table, problems):
    with pytest.raises(ConfigError) as caught:
        read(**table)
    assert list(caught.value.problems) == problems


def test_a_secret_is_known_at_any_depth():
    settings = read(key_env="OUTER", fallback=[{"fallback": [{"key_env": "INNER"}]}])
    choice = Choice("mine", settings, "t", Kind(settings=Settings))
    assert choice.secret_variables({}) == {"OUTER", "INNER"}


KEYS = st.sampled_from([*fields_dict(Settings), "input"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_every_refusal_is_in_our_own_words(table):
    try:
        read(**table)
    except ConfigError as error:
        for problem in error.problems:
            path, _, fault = problem.partition(": ")
            assert path.startswith("t.")
            assert fault.startswith(("must ", "each item ", "is ", "unknown key", "starts with"))
