"""The text of the file that `init` writes."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from nunchi_actors.config import kinds
from nunchi_actors.config.defaults import INSTRUCTIONS, NAME
from nunchi_actors.rules.text import storable
from nunchi_actors.transports.discord.permissions import application_id_of, invite_url
from nunchi_actors.transports.websocket import WebSocketSettings

from .interview import TOKEN_VARIABLE, Answers


def starter_file(answers: Answers) -> str:
    return storable("\n".join(_lines(answers)) + "\n")


def invite_link(answers: Answers) -> str | None:
    if not answers.options.discord:
        return None
    known = answers.application_id or application_id_of(os.environ.get(TOKEN_VARIABLE, ""))
    link = invite_url(known or 1)
    return link if known else link.replace("client_id=1", "client_id=YOUR_APPLICATION_ID")


def _lines(answers: Answers) -> Iterator[str]:
    name, tables = answers.name or NAME, answers.options.tables()
    yield "# Check this file with `nunchi-trio doctor`. Keep secrets out of it: a key that ends in"
    yield "# _env names the environment variable that holds one."
    yield 'state_directory = "state"  # The journal, which holds what is said in the rooms.'
    yield "\n[[agents]]"
    yield from _keys(
        {
            "id": re.sub(r"\W+", "-", name.lower()).strip("-") or "agent",
            "names": [name],
            "instructions": answers.instructions or INSTRUCTIONS,
        }
    )
    yield f"\n[agents.transport]  # Where it sits: {_or(kinds.TRANSPORTS)}."
    yield from _keys(tables["transport"] or {"kind": kinds.DEFAULT_TRANSPORT})
    if answers.options.websocket:
        usual = WebSocketSettings()
        yield from _keys({"host": usual.host, "port": usual.port, "token_env": usual.token_env})
    if link := invite_link(answers):
        yield f'token_env = "{TOKEN_VARIABLE}"'
        yield f"# Invite the bot: {link}"
    yield f"\n[agents.attention]  # What wakes it: {_or(kinds.ATTENTION)}."
    yield from _keys(tables["attention"] or {"kind": kinds.DEFAULT_ATTENTION})
    yield f"\n[agents.participant]  # What speaks: {_or(kinds.PARTICIPANTS)}."
    yield from _keys(tables["participant"] or {"kind": "embedded"})


def _keys(table: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        if value is not None:
            # JSON's strings and lists are TOML's too, but for DEL.
            yield f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _or(names: Mapping[str, str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}"
