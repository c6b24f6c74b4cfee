"""From a file, in either of its two formats, to a `Config`."""

import os
from collections.abc import Mapping
from pathlib import Path

from attrs import evolve

from .document import default_state_directory, from_document
from .files import read_source
from .parsed import Config
from .runner_file import PIN_VARIABLE, from_runner_document
from .tables import Table

DEFAULT_FILE = Path("nunchi.toml")


def load(path: Path, sha256: str | None = None, environ: Mapping[str, str] = os.environ) -> Config:
    """Read a file, whose bytes `sha256` pins. Raises one `ConfigError` with every problem."""
    path = Path(path).absolute()
    source = read_source(path, sha256)
    if source.is_json:
        if sha256 is None and PIN_VARIABLE in environ:
            source = read_source(path, environ[PIN_VARIABLE])
        config = from_runner_document(source.json(), path.parent)
    else:
        config = from_document(source.toml(), path.parent)
    return evolve(config, path=path, sha256=source.sha256)


def stated_state_directory(path: Path, sha256: str | None = None) -> Path:
    """Where a file keeps its state, whatever is wrong with its other keys."""
    source = read_source(path.absolute(), sha256)
    document = source.json() if source.is_json else source.toml()
    stated: Path | None = Table(document, "", source.path.parent, []).take("state_directory", Path)
    return stated or default_state_directory()
