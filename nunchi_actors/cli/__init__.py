"""The `nunchi-trio` command.

`app` lists the commands. Each family of them has a folder, and the modules beside `app` are what
they share. A module that defines a command imports the rest of the package inside its functions,
so that `--help` and a mistyped option answer at once.
"""

from .app import main

__all__ = ["main"]
