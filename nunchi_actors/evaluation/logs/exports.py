"""Reads the JSON exports of Discord, Telegram and Slack."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from nunchi_actors.contract import Actor, Message, seconds_of

from .fields import Fields, as_object, flag, inner, joined, objects, required, string, timestamp
from .log import Log, LogError

# The exporter names the types that it knows and numbers the rest: 20 and 23 answer a command.
_DISCORD_TYPES = frozenset({"", "default", "reply", "0", "19", "20", "23", "chatinputcommand"})
_DISCORD_EVERYONE = re.compile(r"(?<!\w)@(?:everyone|here)\b")

_TELEGRAM_DIRECT = frozenset({"personal_chat", "bot_chat"})

_SLACK_DAY = re.compile(r"\d{4}-\d\d-\d\d\.json")
_SLACK_MARKUP = re.compile(r"<((?:[@#!]|[a-z]+:)[^<>|]+)(?:\|([^<>]*))?>")
_SLACK_MENTION = re.compile(r"<@([^<>|]+)")
_SLACK_EVERYONE = re.compile(r"<!(?:channel|here|everyone)\b")
_SLACK_SUBTYPES = frozenset(
    {"", "bot_message", "me_message", "thread_broadcast", "file_share", "file_comment"}
)


def read_discord(document: Fields) -> Log:
    """Read the JSON that DiscordChatExporter writes for one channel."""
    log = Log("DiscordChatExporter JSON", "discord")
    channel = inner(document, "channel")
    is_direct = string(channel, "type") == "DirectTextChat"
    room = log.room(
        string(channel, "id", "name") or "main",
        string(channel, "name") or None,
        "direct" if is_direct else "group",
    )
    for number, item in enumerate(document["messages"], 1):
        with log.omissions.reading(where := f"message {number}"):
            if (kind := string(as_object(item), "type").strip()).lower() in _DISCORD_TYPES:
                _add_discord_message(log, room, item, where)
            else:
                log.omissions.leave_out(f"type {kind}" if kind.isdigit() else kind)
    return log


def _add_discord_message(log: Log, room: str, fields: Fields, where: str) -> None:
    author_id, author = _discord_person(log, inner(fields, "author"))
    mentioned = dict(_discord_person(log, person) for person in objects(fields, "mentions"))
    content = string(fields, "content")
    forwarded = string(inner(fields, "forwardedMessage"), "content")
    reference = inner(fields, "reference")
    is_reply = string(reference, "type") != "Forward" and not forwarded
    message = Message(
        id=required(fields, "id"),
        author_id=author_id,
        timestamp=timestamp(log, where, string(fields, "timestamp")),
        text=joined(
            content,
            forwarded and f"[forwarded] {forwarded}",
            *(f"[file: {string(file, 'fileName')}]" for file in objects(fields, "attachments")),
            *(f"[sticker: {string(sticker, 'name')}]" for sticker in objects(fields, "stickers")),
            *(() if content else map(_discord_embed, objects(fields, "embeds"))),
        ),
        reply_to_event_id=(is_reply and string(reference, "messageId")) or None,
        mentioned_actor_ids=tuple(mentioned),
        mentions_room=bool(_DISCORD_EVERYONE.search(content)),
    )
    log.add(room, message, mentioned | {author_id: author})


def _discord_person(log: Log, fields: Fields) -> tuple[str, Actor]:
    actor_id = required(fields, "id", "name")
    log.name(actor_id, string(fields, "nickname"), string(fields, "name"))
    return actor_id, Actor(
        display_name=string(fields, "nickname", "name") or None,
        kind="bot" if flag(fields, "isBot") else "human",
    )


def _discord_embed(fields: Fields) -> str:
    return joined(string(fields, "title"), string(fields, "description"))


def read_telegram(chats: Sequence[Fields]) -> Log:
    """Read the chats of Telegram Desktop's `result.json`."""
    log = Log("Telegram export", "telegram")
    for chat in chats:
        room = log.room(
            string(chat, "id", "name") or "main",
            string(chat, "name") or None,
            "direct" if string(chat, "type") in _TELEGRAM_DIRECT else "group",
        )
        services: set[str] = set()
        items = chat.get("messages")
        for number, item in enumerate(items if isinstance(items, list) else [], 1):
            with log.omissions.reading(where := f"message {number}"):
                if string(as_object(item), "type").strip().lower() == "service":
                    services.add(string(item, "id"))
                    log.omissions.leave_out(string(item, "action") or "service")
                else:
                    _add_telegram_message(log, room, item, where, services)
    return log


def _add_telegram_message(
    log: Log, room: str, fields: Fields, where: str, services: set[str]
) -> None:
    author_id = required(fields, "from_id", "from")
    # In a forum, every message of a topic "replies" to the notice that opened the topic.
    target = string(fields, "reply_to_message_id")
    is_reply = target not in services and not fields.get("reply_to_peer_id")
    mentions = (string(part, "user_id") for part in objects(fields, "text"))
    message = Message(
        id=required(fields, "id"),
        author_id=author_id,
        # `date` is local time with no zone, so the Unix time is better where there is one.
        timestamp=timestamp(log, where, string(fields, "date_unixtime", "date")),
        text=_telegram_text(fields),
        reply_to_event_id=(is_reply and target) or None,
        mentioned_actor_ids=tuple(dict.fromkeys(f"user{id}" for id in mentions if id)),
    )
    author = Actor(display_name=string(fields, "from") or None, kind="unknown")
    log.add(room, message, {author_id: author})


def _telegram_text(fields: Fields) -> str:
    parts = value if isinstance(value := fields.get("text"), list) else [value]
    text = "".join(
        string(part if isinstance(part, dict) else {"text": part}, "text") for part in parts
    )
    if text:
        return f"[forwarded] {text}" if "forwarded_from" in fields else text
    if "photo" in fields:
        return "[photo]"
    return string(fields, "sticker_emoji") or f"[{string(fields, 'media_type') or 'attachment'}]"


def is_slack_day(path: PurePosixPath) -> bool:
    """Whether the path is that of one channel's day in a Slack export."""
    return bool(_SLACK_DAY.fullmatch(path.name)) and "__MACOSX" not in path.parts


def read_slack(paths: Iterable[PurePosixPath], load: Callable[[PurePosixPath], Any]) -> Log:
    """Read a Slack export: a folder for each channel with a file for each day, and lists.

    `load` gives the JSON in one of the `paths`, or raises `LogError`.
    """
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
    people = _slack_people(log, listed("users.json"))
    direct = {string(chat, "id") for chat in listed("dms.json")}
    channels: dict[str, list[tuple[str, Any]]] = defaultdict(list)
    for path in filter(is_slack_day, paths):
        numbered = enumerate(items(path), 1)
        channels[path.parent.name or "main"] += [(f"{path} message {n}", m) for n, m in numbered]
    for name, found in channels.items():
        room = log.room(name, name, "direct" if name in direct else "group")
        _SlackChannel(log, room, people).read(found)
    return log


def read_slack_day(items: list[Any]) -> Log:
    """Read one day's file of a Slack export, without the lists of users and channels."""
    log = Log("Slack export", "slack")
    found = [(f"message {number}", item) for number, item in enumerate(items, 1)]
    _SlackChannel(log, log.room("main", kind="group"), {}).read(found)
    return log


def _slack_people(log: Log, users: list[Fields]) -> dict[str, Actor]:
    return {string(user, "id"): _slack_person(log, string(user, "id"), user) for user in users}


def _slack_person(log: Log, actor_id: str, user: Fields) -> Actor:
    profile = inner(user, "profile") or user
    names = [string(profile, "display_name"), string(user, "name"), string(profile, "real_name")]
    log.name(actor_id, *names)
    return Actor(
        display_name=next(filter(None, names), None),
        kind="bot" if flag(user, "is_bot") else "human",
    )


class _SlackChannel:
    def __init__(self, log: Log, room: str, people: dict[str, Actor]) -> None:
        self._log = log
        self._room = room
        self._people = people
        self._threads: dict[str, list[Message]] = defaultdict(list)

    def read(self, found: list[tuple[str, Any]]) -> None:
        messages = []
        for where, item in found:
            with self._log.omissions.reading(where):
                if (kind := string(as_object(item), "subtype")) in _SLACK_SUBTYPES:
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
        mentioned = tuple(dict.fromkeys(_SLACK_MENTION.findall(markup)))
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
            mentions_room=bool(_SLACK_EVERYONE.search(markup)),
        )
        actors = {id: self._people[id] for id in mentioned if id in self._people}
        self._log.add(self._room, message, actors | {author_id: author})
        self._threads[root].append(message)

    def _author(self, fields: Fields) -> tuple[str, Actor]:
        user = string(fields, "user") or string(inner(fields, "comment"), "user")
        author_id = user or required(fields, "user", "bot_id", "username")
        if user and author_id not in self._people and not fields.get("bot_id"):
            self._people[user] = _slack_person(self._log, user, inner(fields, "user_profile"))
        name = string(fields, "username") or string(inner(fields, "bot_profile"), "name")
        return author_id, self._people.get(author_id, Actor(display_name=name or None, kind="bot"))

    def _plain(self, markup: str) -> str:
        return html.unescape(_SLACK_MARKUP.sub(self._shown, markup))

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
