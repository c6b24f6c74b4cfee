"""The `nunchi-trio` command.

`app` lists the commands. A module that defines one imports the rest of the package inside its
functions, so that `--help` and a mistyped option answer at once.
"""

from .app import main

__all__ = ["main"]
