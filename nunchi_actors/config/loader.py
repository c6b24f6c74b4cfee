"""From a file, in either of its two formats, to a `Config`."""

import os
from collections.abc import Mapping
from pathlib import Path

from attrs import evolve

from .document import from_document
from .files import read_source
from .model import Config
from .runner import PIN_VARIABLE, from_runner_document

DEFAULT_FILE = Path("nunchi.toml")


def load(path: Path, sha256: str | None = None, environ: Mapping[str, str] = os.environ) -> Config:
    """Read a file, whose bytes `sha256` pins. Raises one `ConfigError` with every problem."""
    path = Path(path).absolute()
    source = read_source(path, sha256)
    if path.suffix.lower() == ".json" or source.text.lstrip().startswith("{"):
        if sha256 is None and environ.get(PIN_VARIABLE):
            source = read_source(path, environ[PIN_VARIABLE])
        config = from_runner_document(source.json(), path.parent)
    else:
        config = from_document(source.toml(), path.parent)
    return evolve(config, path=path, sha256=source.sha256)
