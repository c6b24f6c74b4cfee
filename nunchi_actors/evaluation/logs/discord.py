"""The JSON that DiscordChatExporter writes: one channel a file."""

import re

from nunchi_actors.contract import Actor, Message

from .fields import Fields, as_object, flag, inner, joined, objects, required, string, timestamp
from .log import Log

# The exporter names the types that it knows and numbers the rest: 20 and 23 answer a command.
_SPOKEN = frozenset({"", "default", "reply", "0", "19", "20", "23", "chatinputcommand"})
_EVERYONE = re.compile(r"(?<!\w)@(?:everyone|here)\b")


def read_discord(document: Fields) -> Log:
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
            if (kind := string(as_object(item), "type").strip()).lower() in _SPOKEN:
                _add(log, room, item, where)
            else:
                log.omissions.leave_out(f"type {kind}" if kind.isdigit() else kind)
    return log


def _add(log: Log, room: str, fields: Fields, where: str) -> None:
    author_id, author = _person(log, inner(fields, "author"))
    mentioned = dict(_person(log, person) for person in objects(fields, "mentions"))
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
            *(() if content else map(_embed, objects(fields, "embeds"))),
        ),
        reply_to_event_id=(is_reply and string(reference, "messageId")) or None,
        mentioned_actor_ids=tuple(mentioned),
        mentions_room=bool(_EVERYONE.search(content)),
    )
    log.add(room, message, mentioned | {author_id: author})


def _person(log: Log, fields: Fields) -> tuple[str, Actor]:
    actor_id = required(fields, "id", "name")
    log.name(actor_id, string(fields, "nickname"), string(fields, "name"))
    return actor_id, Actor(
        display_name=string(fields, "nickname", "name") or None,
        kind="bot" if flag(fields, "isBot") else "human",
    )


def _embed(fields: Fields) -> str:
    return joined(string(fields, "title"), string(fields, "description"))
