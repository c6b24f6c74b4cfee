"""One short conversation in each format. Zoe asks, Vigil answers, and Zoe replies to that."""

import json

TEXTS = ["is the café open?", "until six", "merci"]

LINES = "".join(
    json.dumps(line, ensure_ascii=False) + "\n"
    for line in [
        {"id": "1", "author": "zoe", "text": TEXTS[0], "timestamp": "2026-03-14T10:00:00Z"},
        {"id": "2", "author": "Vigil", "text": TEXTS[1], "reply_to": "1"},
        {"id": "3", "author": "zoe", "text": TEXTS[2], "reply_to": "2"},
    ]
)

IRC = f"""\
[23:58] <zoe> {TEXTS[0]}
=== sam has joined #cafe
[23:59] <@Vigil> {TEXTS[1]}
[00:01] <zoe> \x02{TEXTS[2]}\x02
"""

_ZOE = {"id": "11", "name": "zoe_k", "nickname": "zoe", "isBot": False}
_VIGIL = {"id": "12", "name": "vigil-bot", "nickname": "Vigil", "isBot": True}


def discord_message(id, author, content, **more):
    stamp = f"2026-03-14T10:00:{id:02}.5+01:00"
    common = {"id": str(id), "type": "Default", "timestamp": stamp, "mentions": []}
    return common | {"content": content, "author": author} | more


DISCORD = {
    "guild": {"id": "1", "name": "Town"},
    "channel": {"id": "5", "type": "GuildTextChat", "name": "cafe"},
    "messages": [
        discord_message(1, _ZOE, TEXTS[0]),
        discord_message(2, _VIGIL, TEXTS[1], type="Reply", reference={"messageId": "1"}),
        discord_message(3, _ZOE, TEXTS[2], type="Reply", reference={"messageId": "2"}),
        discord_message(4, _ZOE, "Pinned a message.", type="ChannelPinnedMessage"),
    ],
}


def telegram_message(id, name, text, **more):
    common = {"id": id, "type": "message", "date": f"2026-03-14T10:00:{id:02}"}
    return common | {"from": name, "from_id": f"user{len(name)}", "text": text} | more


TELEGRAM = {
    "name": "cafe",
    "type": "private_supergroup",
    "id": 5,
    "messages": [
        {"id": 9, "type": "service", "actor": "zoe", "action": "topic_created", "text": ""},
        telegram_message(
            1, "zoe", ["is the ", {"type": "bold", "text": "café"}, " open?"], reply_to_message_id=9
        ),
        telegram_message(2, "Vigil", TEXTS[1], reply_to_message_id=1),
        telegram_message(3, "zoe", TEXTS[2], reply_to_message_id=2),
    ],
}

_ROOT = "1773482400.000100"
SLACK = {
    "users.json": [
        {"id": "U1", "name": "zoe", "profile": {"display_name": ""}},
        {"id": "U2", "name": "vigil-bot", "is_bot": True, "profile": {"display_name": "Vigil"}},
    ],
    "cafe/2026-03-14.json": [
        {"type": "message", "subtype": "channel_join", "user": "U1", "ts": "1773482000.000100"},
        {"type": "message", "user": "U1", "text": TEXTS[0], "ts": _ROOT, "thread_ts": _ROOT},
        {"user": "U2", "text": TEXTS[1], "ts": "1773482401.000100", "thread_ts": _ROOT},
    ],
    "cafe/2026-03-15.json": [
        {"user": "U1", "text": TEXTS[2], "ts": "1773568800.000100", "thread_ts": _ROOT}
    ],
}

FILES = {
    "lines": LINES,
    "irc": IRC,
    "discord": json.dumps(DISCORD, indent=2, ensure_ascii=False),
    "telegram": json.dumps(TELEGRAM, indent=1, ensure_ascii=False),
}
