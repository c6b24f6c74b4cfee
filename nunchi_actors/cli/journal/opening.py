"""Opening the journal for the commands that read it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from nunchi_actors.cli.output import complain

if TYPE_CHECKING:
    from nunchi_actors.journal import Reader


@contextmanager
def listing(state_directory: Path) -> Iterator["Reader"]:
    """A reader for a command that lists. Before the first run the list is empty, not a failure."""
    from nunchi_actors.journal import NoJournal, open_reader

    try:
        with open_reader(state_directory) as reader:
            yield reader
    except NoJournal as absence:
        complain(str(absence))
        raise typer.Exit from None
