"""Telegram Desktop's `result.json`: one chat, or all the chats of an account."""

from collections.abc import Sequence

from nunchi_actors.contract import Actor, Message

from .fields import Fields, as_object, objects, required, string, timestamp
from .log import Log

_DIRECT = frozenset({"personal_chat", "bot_chat"})


def read_telegram(chats: Sequence[Fields]) -> Log:
    log = Log("Telegram export", "telegram")
    for chat in chats:
        room = log.room(
            string(chat, "id", "name") or "main",
            string(chat, "name") or None,
            "direct" if string(chat, "type") in _DIRECT else "group",
        )
        services: set[str] = set()
        items = chat.get("messages")
        for number, item in enumerate(items if isinstance(items, list) else [], 1):
            with log.omissions.reading(where := f"message {number}"):
                if string(as_object(item), "type").strip().lower() == "service":
                    services.add(string(item, "id"))
                    log.omissions.leave_out(string(item, "action") or "service")
                else:
                    _add(log, room, item, where, services)
    return log


def _add(log: Log, room: str, fields: Fields, where: str, services: set[str]) -> None:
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
        text=_text(fields),
        reply_to_event_id=(is_reply and target) or None,
        mentioned_actor_ids=tuple(dict.fromkeys(f"user{id}" for id in mentions if id)),
    )
    author = Actor(display_name=string(fields, "from") or None, kind="unknown")
    log.add(room, message, {author_id: author})


def _text(fields: Fields) -> str:
    parts = value if isinstance(value := fields.get("text"), list) else [value]
    text = "".join(
        string(part if isinstance(part, dict) else {"text": part}, "text") for part in parts
    )
    if text:
        return f"[forwarded] {text}" if "forwarded_from" in fields else text
    if "photo" in fields:
        return "[photo]"
    return string(fields, "sticker_emoji") or f"[{string(fields, 'media_type') or 'attachment'}]"
