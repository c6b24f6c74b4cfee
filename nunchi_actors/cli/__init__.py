"""The `nunchi-trio` command.

Each command is a small module. They import the rest of the package inside their functions, so
that `--help` and a mistyped option answer at once.
"""

from .app import main

__all__ = ["main"]
