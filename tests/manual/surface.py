"""What programs may rely on, a line each. `python -m tests.manual.surface` records it."""

import importlib
import inspect
import re

import typer.main

from nunchi_actors.cli.app import app
from tests.support.needs import ROOT

RELEASED = ROOT / "tests/manual/released.txt"
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
WHOLE_MODULES = tuple(
    f"nunchi_actors{part}"
    for part in ("", ".kernel", ".supervisors", ".kinds", ".testing", ".testing.discord")
)


def public_names():
    for module in WHOLE_MODULES:
        yield from ((module, name) for name in importlib.import_module(module).__all__)
    yield from (("nunchi_actors.contract", name) for name in ("load", "dump", "check"))
    for page in (*ROOT.glob("docs/*.md"), *ROOT.glob("docs/examples/*.py")):
        for module, names in re.findall(r"from (nunchi_actors\S*) import (.*)", page.read_text()):
            yield from ((module, name) for name in names.split(", "))


def describe(path, function):
    """`0:x` is the first positional parameter, and `x=` has a default."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception class with no constructor of its own.
        return path
    named = [p for p in parameters if p.name != "self" and p.kind not in VARIADIC]
    words = [
        ("" if p.kind is p.KEYWORD_ONLY else f"{n}:") + p.name + "=" * (p.default is not p.empty)
        for n, p in enumerate(named)
    ]
    return " ".join([path, *words])


def lines():
    for module, name in public_names():
        value, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
        is_class = inspect.isclass(value)
        # Users are handed a runtime or a world, and never build one.
        is_handed = name in ("Runtime", "Watcher", "World", "StandIn", "Room", "Venue")
        is_called = inspect.isfunction(value) or (is_class and not is_handed)
        yield describe(path, value) if is_called else path
        if is_class and module in WHOLE_MODULES:  # The other classes are built and handed on.
            for member, method in inspect.getmembers(value, inspect.isfunction):
                if not member.startswith("_"):
                    yield describe(f"{path}.{member}", method)
    for name, command in typer.main.get_command(app).commands.items():
        options = [opt for p in command.params for opt in p.opts if opt.startswith("-")]
        yield " ".join([f"nunchi-trio:{name}", *(f"{option}=" for option in options)])


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{line}\n" for line in sorted(set(lines()))))
