"""Telling the operator how to open the console, without a token in any log that is kept."""

import logging
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nunchi_actors.operator.web import Console

logger = logging.getLogger(__name__)

LINKS_NAME = "console-links"
TOKEN_VARIABLES = {
    "operator": "NUNCHI_WEB_OPERATOR_TOKEN",
    "chat": "NUNCHI_WEB_CHAT_TOKEN",
    "metrics": "NUNCHI_WEB_METRICS_TOKEN",
}
_TITLES = {"operator": "console, for you alone", "chat": "chat room, to share"}


def announce_links(
    console: "Console",
    state_directory: Path,
    given: Collection[str],
    *,
    chat: bool,
    is_watched: bool,
) -> None:
    """`given` are the roles whose token the operator chose. `is_watched`: the log is a terminal."""
    links = {"operator": console.operator_link} | ({"chat": console.chat_link} if chat else {})
    file = state_directory / LINKS_NAME
    is_saved = _save(file, {role: link for role, link in links.items() if role not in given})
    for role, link in links.items():
        if role in given:  # It outlives this process, so not even a terminal is shown it.
            shown = f"{console.url} (sign in with {TOKEN_VARIABLES[role]})"
        elif is_watched:
            shown = link
        elif is_saved:
            shown = f"{console.url} (the link with its token is in {file})"
        else:
            shown = f"{console.url} (to sign in, set {TOKEN_VARIABLES[role]} and start again)"
        logger.info("%s: %s", _TITLES[role], shown)


def _save(file: Path, links: Mapping[str, str]) -> bool:
    try:
        file.unlink(missing_ok=True)
        with open(file, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
            opened.writelines(f"{role} {link}\n" for role, link in links.items())
    except OSError as error:
        logger.warning("%s cannot be written: %s", file, error.strerror)
        return False
    return True
