"""A Slack export: a folder for each channel with a file for each day, and lists beside them."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any

from nunchi_actors.contract import Actor, Message, seconds_of

from .fields import Fields, as_object, flag, inner, joined, objects, required, string, timestamp
from .log import Log, LogError

_DAY = re.compile(r"\d{4}-\d\d-\d\d\.json")
_MARKUP = re.compile(r"<((?:[@#!]|[a-z]+:)[^<>|]+)(?:\|([^<>]*))?>")
_MENTION = re.compile(r"<@([^<>|]+)")
_EVERYONE = re.compile(r"<!(?:channel|here|everyone)\b")
_SPOKEN = frozenset(
    {"", "bot_message", "me_message", "thread_broadcast", "file_share", "file_comment"}
)


def is_day(path: PurePosixPath) -> bool:
    return bool(_DAY.fullmatch(path.name)) and "__MACOSX" not in path.parts


def read_slack(paths: Iterable[PurePosixPath], load: Callable[[PurePosixPath], Any]) -> Log:
    """`load` gives the JSON in one of the `paths`, or raises `LogError`."""
    log = Log("Slack export", "slack")

    def items(path: PurePosixPath) -> list[Any]:
        try:
            if isinstance(value := load(path), list):
                return value
            log.omissions.note(f"{path} skipped: it is not a JSON list")
        except LogError as error:
            log.omissions.note(f"{path} skipped: {error}")
        return []

    def listed(name: str) -> list[Fields]:
        found = [item for path in paths if path.name == name for item in items(path)]
        return [item for item in found if isinstance(item, dict)]

    paths = sorted(paths)
    people = _people(log, listed("users.json"))
    direct = {string(chat, "id") for chat in listed("dms.json")}
    channels: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for path in filter(is_day, paths):
        numbered = enumerate(items(path), 1)
        channels[path.parent.name or "main"] += [(f"{path} message {n}", m) for n, m in numbered]
    for name, found in channels.items():
        room = log.room(name, name, "direct" if name in direct else "group")
        _Channel(log, room, people).read(found)
    return log


def read_slack_day(items: list[Any]) -> Log:
    log = Log("Slack export", "slack")
    found = [(f"message {number}", item) for number, item in enumerate(items, 1)]
    _Channel(log, log.room("main", kind="group"), {}).read(found)
    return log


def _people(log: Log, users: list[Fields]) -> dict[str, Actor]:
    return {string(user, "id"): _person(log, string(user, "id"), user) for user in users}


def _person(log: Log, actor_id: str, user: Fields) -> Actor:
    profile = inner(user, "profile") or user
    names = [string(profile, "display_name"), string(user, "name"), string(profile, "real_name")]
    log.name(actor_id, *names)
    return Actor(
        display_name=next(filter(None, names), None),
        kind="bot" if flag(user, "is_bot") else "human",
    )


class _Channel:
    def __init__(self, log: Log, room: str, people: dict[str, Actor]) -> None:
        self._log = log
        self._room = room
        self._people = people
        self._threads: dict[str, list[Message]] = defaultdict(list)

    def read(self, found: list[tuple[str, Any]]) -> None:
        messages = []
        for where, item in found:
            with self._log.omissions.reading(where):
                if (kind := string(as_object(item), "subtype")) in _SPOKEN:
                    stamp = timestamp(self._log, where, required(item, "ts"))
                    messages.append((stamp, where, item))
                else:
                    self._log.omissions.leave_out(kind)
        # A day's file may list a thread's replies right after its first message.
        if all(stamp for stamp, _, _ in messages):
            messages.sort(key=lambda message: seconds_of(message[0]) or 0)
        for stamp, where, item in messages:
            with self._log.omissions.reading(where):
                self._add(item, stamp)

    def _add(self, fields: Fields, stamp: str | None) -> None:
        event_id, markup = string(fields, "ts"), string(fields, "text")
        author_id, author = self._author(fields)
        root = string(fields, "thread_ts") or event_id
        mentioned = tuple(dict.fromkeys(_MENTION.findall(markup)))
        cards = () if markup else objects(fields, "attachments")
        # Slack links a reply only to its thread. It answers whoever else spoke there last.
        others = (post.id for post in reversed(self._threads[root]) if post.author_id != author_id)
        message = Message(
            id=event_id,
            author_id=author_id,
            timestamp=stamp,
            text=joined(
                self._plain(markup),
                *(self._plain(string(card, "fallback", "text", "title")) for card in cards),
                *(f"[file: {string(file, 'name')}]" for file in objects(fields, "files")),
            ),
            reply_to_event_id=next(others, None),
            thread_root_event_id=None if root == event_id else root,
            mentioned_actor_ids=mentioned,
            mentions_room=bool(_EVERYONE.search(markup)),
        )
        actors = {id: self._people[id] for id in mentioned if id in self._people}
        self._log.add(self._room, message, actors | {author_id: author})
        self._threads[root].append(message)

    def _author(self, fields: Fields) -> tuple[str, Actor]:
        user = string(fields, "user") or string(inner(fields, "comment"), "user")
        author_id = user or required(fields, "user", "bot_id", "username")
        if user and author_id not in self._people and not fields.get("bot_id"):
            self._people[user] = _person(self._log, user, inner(fields, "user_profile"))
        name = string(fields, "username") or string(inner(fields, "bot_profile"), "name")
        return author_id, self._people.get(author_id, Actor(display_name=name or None, kind="bot"))

    def _plain(self, markup: str) -> str:
        return html.unescape(_MARKUP.sub(self._shown, markup))

    def _shown(self, match: re.Match[str]) -> str:
        target, label = match.groups()
        if target[0] == "@":
            person = self._people.get(target[1:])
            return "@" + ((person and person.display_name) or label or target[1:])
        if target[0] == "!":
            return label or "@" + target[1:]
        if target[0] == "#":
            return "#" + (label or target[1:])
        return f"{label} ({target})" if label and label not in target else target
