"""What the page shows of the journal. Each function blocks, so it runs in a thread."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from attrs import asdict

from nunchi_actors.journal import Reader, StoredEvent, TurnRecord, open_reader
from nunchi_actors.rules.text import shorten

EXCERPT_LENGTH = 600

Document = Mapping[str, Any]


def recent_turns(directory: Path, room: str | None, count: int) -> list[Document]:
    """Return the last turns, each with its trigger and its action."""
    with open_reader(directory) as reader:
        return [_story(reader, turn) for turn in list(reader.turns(room=room, last=count))]


def running_turns(directory: Path, count: int) -> list[Document]:
    """Return the turns that have not ended, each with its trigger."""
    with open_reader(directory) as reader:
        return [
            asdict(turn, recurse=False) | {"trigger": turn.trigger and _quote(turn.trigger)}
            for turn in islice(reader.open_turns(), count)
        ]


def stories(directory: Path, turns: Sequence[TurnRecord]) -> list[Document]:
    """Return these turns, each with its trigger and its action."""
    with open_reader(directory) as reader:
        return [_story(reader, turn) for turn in turns]


def recent_chat(
    directory: Path, room: str, agents: int, count: int
) -> tuple[list[StoredEvent], list[TurnRecord]]:
    """Return a room's last events, once each, and its last turns.

    Each agent has its own copy of an event, and one may have joined later than another.
    """
    with open_reader(directory) as reader:
        copies = deque(reader.events(room=room), maxlen=count * agents)
        turns = list(reader.turns(room=room, last=count * agents))
    events: dict[str, StoredEvent] = {}
    for event in copies:
        events.setdefault(event.id, event)
    return list(events.values())[-count:], turns


def turn_row(turn: TurnRecord) -> dict[str, Any]:
    """Return a turn as the page lists it, without its texts."""
    return turn.row() | {
        "started_at": turn.started_at,
        "reasons": excerpts(turn.reasons),
        "new_event_ids": turn.new_event_ids[-100:],
    }


def excerpts(reasons: Sequence[str]) -> list[str]:
    return [shorten(reason, EXCERPT_LENGTH) for reason in reasons[:8]]


def author_name(event: StoredEvent) -> str:
    document = event.document or {}
    author: str = document.get("author_id") or document.get("subject_actor_id", "")
    return event.actors.get(author, {}).get("display_name") or author


def _story(reader: Reader, turn: TurnRecord) -> Document:
    row = turn_row(turn)
    for story in reader.explain(turn.request_id).turns[:1]:
        if story.trigger:
            row["trigger"] = _quote(story.trigger)
        if story.action:
            row["action"] = _gist(story.action)
    return row


def _quote(event: StoredEvent) -> Document:
    text = None if event.document is None else _gist(event.document)
    return {"author": author_name(event), "text": text}


def _gist(document: Mapping[str, Any]) -> str:
    """An event or an action in a few words."""
    if "capability" in document:
        text = f"{document['capability']} {document['resource']['id']}"
    elif "reaction" in document:
        text = f"({document.get('operation', 'add')} reaction) {document['reaction']}"
    elif "change" in document:
        text = f"({document['change']})"
    else:
        text = document.get("text", "")
    return shorten(text, EXCERPT_LENGTH)
