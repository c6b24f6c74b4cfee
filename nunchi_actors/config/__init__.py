"""Turns a configuration file into agents and transports.

`load` reads and checks a file without a secret, a connection or a heavy import. `assemble` then
builds what it describes.
"""

from .assembly import Assembly, assemble, build_agent, build_attention, setup_for
from .document import default_state_directory, from_document, quick_document
from .loader import DEFAULT_FILE, load, stated_state_directory
from .parsed import AgentConfig, Choice, Config
from .probe import summarize

__all__ = [
    "DEFAULT_FILE",
    "AgentConfig",
    "Assembly",
    "Choice",
    "Config",
    "assemble",
    "build_agent",
    "build_attention",
    "default_state_directory",
    "from_document",
    "load",
    "quick_document",
    "setup_for",
    "stated_state_directory",
    "summarize",
]
