"""From a TOML or JSON value to the type that a settings field declares."""

import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from nunchi_actors.ports.validators import has_surrogates
from nunchi_actors.rules.keys import nearest

_SEQUENCES = {tuple: tuple, Sequence: tuple, list: list, frozenset: frozenset, Set: frozenset}
_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "a string"}
_NAMES |= {list: "a list", dict: "a table"}


class WrongValue(ValueError):
    """Its message follows a key path. It names a value's type, since the value may be a secret."""


def convert(value: Any, annotation: Any, base_directory: Path) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return convert(value, arguments[0], base_directory)
    if origin in (Union, UnionType):
        return _first_that_fits(value, arguments, base_directory)
    if origin is Literal:
        return choose(value, arguments)
    if origin in _SEQUENCES:
        return _SEQUENCES[origin](_items(value, arguments[0], base_directory))
    if origin in (dict, Mapping):
        table = _scalar(value, dict)
        return {key: convert(item, arguments[1], base_directory) for key, item in table.items()}
    if annotation is Path:
        return _path(_scalar(value, str), base_directory)
    return _scalar(value, annotation) if annotation in _NAMES else value


def choose(value: Any, choices: Sequence[Any]) -> Any:
    if any(value == choice and type(value) is type(choice) for choice in choices):
        return value
    listed = ", ".join(
        f'"{choice}"' if isinstance(choice, str) else str(choice) for choice in choices
    )
    guess = nearest(str(value), [str(choice) for choice in choices])
    hint = f'; did you mean "{guess}" rather than "{value}"?' if guess else ""
    raise WrongValue(f"must be one of {listed}{hint}")


def _first_that_fits(value: Any, options: Sequence[Any], base_directory: Path) -> Any:
    errors = []
    for option in sorted(options, key=lambda option: option is not type(value)):
        if option is not NoneType:
            try:
                return convert(value, option, base_directory)
            except WrongValue as error:
                errors.append(error)
    raise errors[0]


def _items(value: Any, annotation: Any, base_directory: Path) -> list[Any]:
    if not isinstance(value, list):
        return [convert(value, annotation, base_directory)]
    try:
        return [convert(item, annotation, base_directory) for item in value]
    except WrongValue as error:
        raise WrongValue(f"each item {error}") from None


def _path(text: str, base_directory: Path) -> Path:
    if not text or "\0" in text:
        raise WrongValue("must be a path")
    try:
        return base_directory / Path(text).expanduser()
    except RuntimeError:
        raise WrongValue("starts with a home directory that does not exist") from None


def _scalar(value: Any, wanted: type) -> Any:
    given = type(value)
    if given is float and not math.isfinite(value):
        raise WrongValue("must be a finite number")
    if given is int and abs(value) >= 2**64 and wanted is not str:
        raise WrongValue("is too large")
    if given is str and has_surrogates(value):
        raise WrongValue("holds half of a surrogate pair")
    if given is wanted or (given, wanted) == (int, float):
        return value
    if (given, wanted) == (int, str):  # An id, written without quotes.
        return str(value)
    if (given, wanted) == (float, int) and value.is_integer():
        return _scalar(int(value), int)
    hint = ": leave out the quotes" if given is str and wanted in (bool, int, float) else ""
    raise WrongValue(f"must be {_NAMES[wanted]}, not {_NAMES.get(given, given.__name__)}{hint}")
