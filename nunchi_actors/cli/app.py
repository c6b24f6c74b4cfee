"""The table of commands, and the one place where errors become exit codes."""

import sys
from typing import Annotated

import typer

from nunchi_actors.errors import ConfigError, NunchiError, describe, sole

from . import probe, receipts, run, turns, verify, why
from .output import complain, prepare_streams, say

FAILED = 1
INVALID_CONFIGURATION = 3
INTERRUPTED = 130

COMMANDS = (run.run, probe.probe, turns.turns, why.why, receipts.receipts, verify.verify)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # It would print local variables, and so secrets.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in COMMANDS:
    app.command()(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        say([f"nunchi-trio {version('nunchi-trio')}"])
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Seat an agent in a group conversation. Start with `nunchi-trio run`."""


def main() -> None:
    prepare_streams()
    try:
        app(prog_name="nunchi-trio")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        if not _is_expected(error):
            raise
        sys.exit(_report(sole(error)))


def _is_expected(error: Exception) -> bool:
    """Anything else is a bug of ours, and deserves its traceback."""
    if isinstance(error, ExceptionGroup):
        return all(map(_is_expected, error.exceptions))
    return isinstance(error, NunchiError | OSError)


def _report(error: BaseException) -> int:
    if not isinstance(error, ConfigError):
        complain(f"error: {describe(error)}")
        return FAILED
    count = len(error.problems)
    heading = "error: invalid configuration" + (f" ({count} problems)" if count > 1 else "")
    complain(heading, *(f"  {problem}" for problem in error.problems))
    return INVALID_CONFIGURATION
