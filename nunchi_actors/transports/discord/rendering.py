"""A Discord message as text for a model: names in place of mentions, and words for the rest."""

import re
from collections.abc import Iterable, Iterator

from nunchi_actors.rules.text import shorten, storable

from .directory import Directory
from .ids import Payload

_MENTION = re.compile(r"<(@!?|@&|#)([0-9]{1,20})>")
_CUSTOM_EMOJI = re.compile(r"<a?(:\w+:)[0-9]{1,20}>")
_DESCRIPTION_LIMIT = 1000


def name_of(user: Payload, member: Payload | None = None) -> str:
    """The name that people in the server see."""
    nick = (member or user.get("member") or {}).get("nick")
    return storable(str(nick or user.get("global_name") or user.get("username") or user["id"]))


def render(message: Payload, guild_id: str | None, directory: Directory) -> str:
    content = message.get("content") or ""
    if not isinstance(content, str):
        raise TypeError("a message's content must be text")
    lines = [_with_names(content, message, guild_id, directory), *_extras(message)]
    for snapshot in message.get("message_snapshots") or ():
        forwarded = {**snapshot["message"], "message_snapshots": None}
        lines.append(f"[forwarded] {render(forwarded, guild_id, directory)}")
    return storable("\n".join(filter(None, lines)))


def _with_names(text: str, message: Payload, guild_id: str | None, directory: Directory) -> str:
    if "<" not in text:
        return text
    users = {directory.self_id: directory.self_name}
    users |= {str(user["id"]): name_of(user) for user in message.get("mentions") or ()}
    guild = directory.guilds.get(guild_id)

    def named(mention: re.Match[str]) -> str:
        kind, key = mention.groups()
        if kind == "#":
            # A channel's name is not for the people of other servers.
            channel = directory.channels.get(key)
            name = channel.name if channel and channel.guild_id == guild_id else None
        elif kind == "@&":
            name = guild.roles[key].name if guild and key in guild.roles else None
        else:
            name = users.get(key)
        return kind[0] + name.removeprefix("@") if name else mention[0]

    return _MENTION.sub(named, _CUSTOM_EMOJI.sub(r"\1", text))


def _extras(message: Payload) -> Iterator[str]:
    for file in message.get("attachments") or ():
        size = file.get("size") and f"{file['size']} bytes"
        facts = (file.get("filename"), file.get("content_type"), size, file.get("description"))
        yield _described("attachment", facts, ", ")
    for embed in message.get("embeds") or ():
        fields = (f"{each.get('name')}: {each.get('value')}" for each in embed.get("fields") or ())
        author, footer = embed.get("author") or {}, embed.get("footer") or {}
        words = (author.get("name"), embed.get("title"), embed.get("description"), *fields)
        yield _described("embed", (*words, footer.get("text"), embed.get("url")), " | ")
    for sticker in message.get("sticker_items") or message.get("stickers") or ():
        yield _described("sticker", [sticker.get("name")], "")
    if poll := message.get("poll"):
        answers = (answer["poll_media"].get("text") for answer in poll.get("answers") or ())
        yield _described("poll", (poll["question"].get("text"), *answers), " | ")
    yield from _component_texts(message.get("components") or ())


def _component_texts(components: Iterable[Payload]) -> Iterator[str]:
    """Some bots put all that they say into layout components, and leave the content empty."""
    for component in components:
        if component.get("content"):
            yield str(component["content"])
        yield from _component_texts(component.get("components") or ())


def _described(kind: str, facts: Iterable[object], separator: str) -> str:
    words = " ".join(separator.join(str(fact) for fact in facts if fact).split())
    return f"[{kind}: {shorten(words, _DESCRIPTION_LIMIT)}]" if words else f"[{kind}]"
