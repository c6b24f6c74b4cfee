"""attrs validators whose messages read well after a key's name."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import attrs

Validator = Callable[[Any, "attrs.Attribute[Any]", Any], None]


def must_be(what: str, holds: Callable[[Any], object]) -> Validator:
    def validate(_: Any, attribute: "attrs.Attribute[Any]", value: Any) -> None:
        if not holds(value):
            raise ValueError(f"{attribute.name} must be {what}, not {value!r}")

    return validate


def at_least(minimum: int) -> Validator:
    return must_be(f"a whole number, {minimum} or more", lambda v: type(v) is int and v >= minimum)


def one_of(*choices: str) -> Validator:
    return must_be(" or ".join(map(repr, choices)), lambda value: value in choices)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 512 and not has_surrogates(value)


def has_surrogates(text: str) -> bool:
    """Half of a surrogate pair is a legal `str` that UTF-8, and so SQLite, cannot hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


positive = must_be("a number above zero", lambda value: _is_number(value) and value > 0)
not_negative = must_be("a number, zero or more", lambda value: _is_number(value) and value >= 0)
share = must_be("between 0 and 1", lambda value: _is_number(value) and 0 <= value <= 1)
name = must_be("a string of 1 to 512 characters", _is_name)


def as_tuple(items: Iterable[Any]) -> tuple[Any, ...]:
    """Convert a list to a tuple. A lone string is one item, and not its characters."""
    return (items,) if isinstance(items, str) else tuple(items)
