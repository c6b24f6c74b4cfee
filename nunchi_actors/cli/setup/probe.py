"""`probe`: what a configuration amounts to, as one JSON object."""

import os
from typing import TYPE_CHECKING

from nunchi_actors.cli.options import AsJson, ConfigPath, ConfigPin, find_config
from nunchi_actors.cli.output import say_json

if TYPE_CHECKING:
    from nunchi_actors.config import Config


def probe(
    config: ConfigPath = None, config_sha256: ConfigPin = None, as_json: AsJson = False
) -> None:
    """Print what the configuration amounts to, as one JSON object."""
    print_probe(find_config(config, config_sha256))


def print_probe(config: "Config") -> None:
    import trio

    from nunchi_actors.config import summarize

    say_json([trio.run(summarize, config, os.environ)])
