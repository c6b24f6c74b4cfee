"""A tool as its server describes it, and the check of arguments against its schema."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import count, islice
from typing import Annotated, Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic import StringConstraints, TypeAdapter
from referencing import Registry

from nunchi_actors.errors import NunchiError, describe
from nunchi_actors.rules.text import shorten
from nunchi_actors.rules.vetting import MAX_OPERATION_BYTES

_DESCRIPTION_CHARACTERS = 2000
_SCHEMA_CHARACTERS = 32_000
_MAX_REFERENCES = 10_000  # A short schema can refer to itself exponentially often.
_PROBLEMS = 5


class Offer:
    """One tool of a server. If it has a `flaw`, it cannot be used."""

    def __init__(self, description: str, schema: Mapping[str, Any]) -> None:
        self.description = shorten(description, _DESCRIPTION_CHARACTERS)
        text = json.dumps(schema, ensure_ascii=False)
        too_long = f"its schema is longer than {_SCHEMA_CHARACTERS:,} characters"
        self.flaw = too_long if len(text) > _SCHEMA_CHARACTERS else _flaw(text)
        self._schema = "{}" if self.flaw else text

    def schema(self) -> Any:
        """Return a copy of the JSON Schema of its arguments."""
        return json.loads(self._schema)

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the arguments as plain JSON data. Raises `NunchiError` with what to change."""
        try:
            text = json.dumps(arguments, allow_nan=False, ensure_ascii=False, default=_as_dict)
            if len(text.encode()) > MAX_OPERATION_BYTES:
                raise ValueError(f"they are larger than {MAX_OPERATION_BYTES:,} bytes")
            plain: dict[str, Any] = json.loads(text)
            errors = list(islice(_errors(self.schema(), plain), _PROBLEMS))
        except Exception as error:  # The schema is other people's, and so are its references.
            cause = shorten(describe(error), 300)
            raise NunchiError(f"the arguments cannot be checked: {cause}") from None
        if errors:
            raise NunchiError(f"the arguments do not fit: {'; '.join(map(_problem, errors))}")
        return plain


def _as_dict(value: Any) -> dict[str, Any]:
    return {**value}


def _problem(error: ValidationError) -> str:
    """Say where and what, without letting a long value crowd out the rule that it breaks."""
    value = repr(error.instance)
    said = error.message.replace(value, shorten(value, 60))
    return shorten(f"{error.json_path.replace('$', 'arguments', 1)}: {said}", 300)


@lru_cache(maxsize=256)
def _flaw(text: str) -> str | None:
    schema = json.loads(text)
    try:
        json.dumps(schema, allow_nan=False)
        dialect: Any = validators.validator_for(schema, Draft202012Validator)
        dialect.check_schema(schema, format_checker=None)  # Patterns are not written for Python.
    except Exception as error:
        cause = error.message if isinstance(error, SchemaError) else describe(error)
        return f"its schema is invalid: {shorten(cause, 200)}"
    return None


def _errors(schema: dict[str, Any], arguments: object) -> Any:
    dialect = validators.validator_for(schema, Draft202012Validator)
    schema.pop("$schema", None)  # Or a reference to the root would drop the two keywords below.
    followed = count()

    def reference(*given: Any) -> Any:
        if next(followed) > _MAX_REFERENCES:
            raise NunchiError(f"that takes more than {_MAX_REFERENCES:,} references")
        return dialect.VALIDATORS["$ref"](*given)

    extend: Callable[..., Any] = validators.extend
    bounded = extend(dialect, {"$ref": reference, "pattern": _pattern})
    return bounded(schema, registry=Registry()).iter_errors(arguments)  # It fetches nothing.


def _pattern(_validator: Any, pattern: str, value: object, _schema: Any) -> Iterator[Exception]:
    """Match in linear time. With `re`, one argument could hold up every room for hours."""
    if isinstance(value, str) and (matcher := _matcher(pattern)):
        try:
            matcher.validate_python(value)
        except ValueError:
            yield ValidationError(f"{value!r} does not match {pattern!r}")


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> TypeAdapter[str] | None:
    try:
        return TypeAdapter(Annotated[str, StringConstraints(pattern=pattern)])
    except Exception:  # It looks around or back, so it is left to the server.
        return None
