"""Reading a table key by key, noting every problem with its key path instead of stopping."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import attrs

from nunchi_actors.errors import ConfigError
from nunchi_actors.rules.keys import nearest

from .values import WrongValue, convert

T = TypeVar("T")

# A long run of mixed letters and digits is a key, although a shell would take it as a name.
_VARIABLE = re.compile(r"(?!.*(?=[^_]*[a-z])(?=[^_]*\d)[^_]{20})[A-Za-z_]\w{0,127}", re.ASCII)


class Table:
    """A key is known once something has asked for it. `finish` reports the rest."""

    def __init__(
        self, values: Mapping[str, Any], where: str, base_directory: Path, problems: list[str]
    ) -> None:
        self.where = where
        self.problems = problems
        self._values = {key: value for key, value in values.items() if value is not None}
        self._base_directory = base_directory
        self._known: list[str] = []

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def path_of(self, key: str) -> str:
        return ".".join(part for part in (self.where, key) if part)

    def problem(self, key: str, message: str) -> None:
        self.problems.append(f"{self.path_of(key)}: {message}")

    def take(self, key: str, annotation: Any = Any, default: Any = None) -> Any:
        """The key's value, or the default if it is absent or wrong."""
        self._known.append(key)
        if key not in self._values:
            return default
        try:
            return convert(self._values[key], annotation, self._base_directory)
        except WrongValue as error:
            self.problem(key, str(error))
            return default

    def require(self, key: str, annotation: Any = Any, hint: str = "") -> Any:
        if key not in self._values:
            self.problem(key, f"is missing; {hint}" if hint else "is missing")
        return self.take(key, annotation)

    def table(self, key: str) -> "Table":
        """The table under a key, or an empty one."""
        return self.inner(self.take(key, dict, {}), self.path_of(key))

    def inner(self, values: Mapping[str, Any], where: str) -> "Table":
        return Table(values, where, self._base_directory, self.problems)

    def build(self, cls: type[T]) -> T | None:
        """An attrs class from the keys that are its fields, or None if one of them is wrong."""
        problems_before = len(self.problems)
        hints = get_type_hints(cls)
        arguments = {
            field.alias: value
            for field in attrs.fields(cls)  # type: ignore[arg-type]
            if field.init and (value := self._field(field, hints[field.name])) is not None
        }
        if len(self.problems) == problems_before:
            try:
                return cls(**arguments)
            except (ValueError, TypeError, ConfigError) as error:
                self._invalid(error)
        return None

    def section(self, key: str, cls: type[T]) -> T | None:
        """The table under a key as an attrs class, which must account for all of its keys."""
        table = self.table(key)
        built = table.build(cls)
        table.finish()
        return built

    def finish(self) -> None:
        for key in self._values:
            if key in self._known:
                continue
            if f"{key}_env" in self._known:
                hint = f"export the secret, and give its variable's name as {key}_env"
            elif guess := nearest(key, self._known):
                hint = f"did you mean {guess}?"
            else:
                hint = f"the keys here are {', '.join(sorted(set(self._known)))}"
            self.problem(key, f"unknown key; {hint}")

    def _field(self, field: "attrs.Attribute[Any]", annotation: Any) -> Any:
        key = field.alias or field.name
        if attrs.has(annotation) and key in self:
            return self.section(key, annotation)
        is_required = field.default is attrs.NOTHING
        value = self.require(key, annotation) if is_required else self.take(key, annotation)
        if key.endswith("_env") and isinstance(value, str) and not _VARIABLE.fullmatch(value[:200]):
            self.problem(key, "must be the name of an environment variable, not its value")
        elif value is not None and field.validator:
            self._validate(field, value)
        return value

    def _validate(self, field: Any, value: Any) -> None:
        """attrs stops at a class's first bad field, so each is tried alone beforehand."""
        try:
            field.validator(None, field, field.converter(value) if field.converter else value)
        except AttributeError:
            pass  # It looks at other fields, and runs again once there is an instance.
        except (ValueError, TypeError, ConfigError) as error:
            self._invalid(error, field.alias)

    def _invalid(self, error: Exception, key: str = "") -> None:
        for message in error.problems if isinstance(error, ConfigError) else error.args[:1]:
            first, _, rest = str(message).partition(" ")
            named = first.strip("':")
            if named == key or (not key and named in self._known):
                self.problem(named, rest)
            else:
                self.problem(key, str(message))
