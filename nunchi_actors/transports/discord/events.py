"""Discord's payloads as V2 events. A payload that cannot be one raises one of `MALFORMED`."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from attrs import evolve, field, frozen

from nunchi_actors.contract import (
    Actor,
    Event,
    Membership,
    MembershipScope,
    Message,
    Reaction,
    seconds_of,
)
from nunchi_actors.ports import Attachment
from nunchi_actors.rules.text import storable

from .cards import is_card
from .directory import Channel, Directory
from .ids import Payload, actor_id, message_id, snowflake
from .recent import Toggles
from .rendering import name_of, render

THREAD_STARTER = 21
_SPOKEN = (0, 19, 20, 23)  # Plain, a reply, and the two kinds of answer to a command.
_FORWARD = 1
_CROSSPOST = 1 << 1
_EPHEMERAL = 1 << 6


@frozen
class Heard:
    """An event, and what `Room.observe` takes beside it."""

    event: Event
    actors: Mapping[str, Actor] = field(factory=dict)
    attachments: tuple[Attachment, ...] = ()
    attested: bool = True
    context_only: bool = False

    @property
    def beside(self) -> dict[str, Any]:
        return {
            "actors": self.actors,
            "attachments": self.attachments,
            "attested": self.attested,
            "context_only": self.context_only,
        }


def message(data: Payload, channel: Channel, directory: Directory) -> Heard | None:
    """None for what is no part of the conversation: a pin's notice, a card for an approver."""
    kind = data.get("type") or 0
    if kind == THREAD_STARTER and data.get("referenced_message"):
        starter = message(data["referenced_message"], channel, directory)
        return starter and evolve(starter, context_only=True)
    if kind not in _SPOKEN or (data.get("flags") or 0) & _EPHEMERAL:
        return None
    if is_card(data) and str(data["author"]["id"]) == directory.self_id:
        return None
    guild_id = channel.guild_id or (str(data["guild_id"]) if data.get("guild_id") else None)
    text = render(data, guild_id, directory)
    author_id, author = actor_id(data["author"]["id"]), _actor(data["author"], data.get("member"))
    if webhook_id := data.get("webhook_id"):
        # One webhook posts under any names it likes, so the name belongs to the message.
        text = f"[through a webhook, as {author.display_name}] {text}"
        author_id = actor_id(webhook_id)
        author = Actor(display_name=f"{author.display_name} (webhook)", kind="bot")
    mentioned = _mentioned(data, guild_id, directory)
    reference = data.get("message_reference") or {}
    forwarded = bool(data.get("message_snapshots")) or reference.get("type") == _FORWARD
    is_reply = not forwarded and not (data.get("flags") or 0) & _CROSSPOST
    target = reference.get("message_id") if is_reply else None
    in_thread = channel.is_thread and str(data["id"]) != channel.id
    event = Message(
        id=message_id(data["id"]),
        author_id=author_id,
        timestamp=str(data["timestamp"]) if data.get("timestamp") else None,
        text=text,
        reply_to_event_id=message_id(target) if target else None,
        thread_root_event_id=message_id(channel.id) if in_thread else None,
        mentioned_actor_ids=tuple(mentioned),
        mentions_room=bool(data.get("mention_everyone")),
    )
    actors = {**mentioned, author_id: author}
    return Heard(event, actors, _attachments(data), attested=not (webhook_id or forwarded))


def reaction(data: Payload, operation: Literal["add", "remove"], toggles: Toggles) -> Heard:
    emoji = data["emoji"]
    key = emoji.get("id") or emoji["name"].replace("\ufe0f", "")
    shown = f"<:{emoji.get('name') or 'emoji'}:{key}>" if emoji.get("id") else emoji["name"]
    subject = f"discord:reaction:{snowflake(data['message_id'])}:{snowflake(data['user_id'])}:{key}"
    event = Reaction(
        id=toggles.id_for(storable(subject), operation),
        author_id=actor_id(data["user_id"]),
        target_event_id=message_id(data["message_id"]),
        reaction=storable(shown),
        operation=operation,
    )
    member = data.get("member") or {}
    known = {event.author_id: _actor(member["user"], member)} if member.get("user") else {}
    return Heard(event, known)


def memberships(event: str, data: Payload, channel: Channel, toggles: Toggles) -> Iterator[Heard]:
    """Who has joined or left this thread, or this channel's server."""
    if event == "THREAD_MEMBERS_UPDATE":
        scope = MembershipScope(kind="thread", id=channel.id)
        for added in data.get("added_members") or ():
            member = added.get("member") or {"user": {"id": added["user_id"]}}
            yield _membership(member, scope, "join", toggles)
        for user_id in data.get("removed_member_ids") or ():
            yield _membership({"user": {"id": user_id}}, scope, "leave", toggles)
    elif channel.guild_id == snowflake(data["guild_id"]) and not channel.is_forum:
        scope = MembershipScope(kind="space", id=channel.guild_id)
        yield _membership(data, scope, "join" if event == "GUILD_MEMBER_ADD" else "leave", toggles)


def edited_at(data: Payload) -> float:
    """In Unix seconds. Zero if it never was."""
    return seconds_of(data.get("edited_timestamp")) or 0


def _membership(
    member: Payload, scope: MembershipScope, change: Literal["join", "leave"], toggles: Toggles
) -> Heard:
    user = member["user"]
    event = Membership(
        id=toggles.id_for(f"discord:membership:{scope.id}:{snowflake(user['id'])}", change),
        scope=scope,
        subject_actor_id=actor_id(user["id"]),
        change=change,
    )
    known = {event.subject_actor_id: _actor(user, member)} if user.get("username") else {}
    return Heard(event, known)


def _actor(user: Payload, member: Payload | None = None) -> Actor:
    is_bot = user.get("bot") or user.get("system")
    return Actor(display_name=name_of(user, member), kind="bot" if is_bot else "human")


def _mentioned(data: Payload, guild_id: str | None, directory: Directory) -> dict[str, Actor]:
    mentioned = {actor_id(user["id"]): _actor(user) for user in data.get("mentions") or ()}
    guild = directory.guilds.get(guild_id)
    for role_id in data.get("mention_roles") or ():
        # Autocomplete offers the bot's managed role under the bot's own name.
        role = guild.roles.get(str(role_id)) if guild else None
        if role and role.bot_id == directory.self_id:
            own = Actor(display_name=directory.self_name, kind="bot")
            mentioned.setdefault(actor_id(directory.self_id), own)
    return mentioned


def _attachments(data: Payload) -> tuple[Attachment, ...]:
    holders = [data, *(snapshot["message"] for snapshot in data.get("message_snapshots") or ())]
    return tuple(
        Attachment(
            id=str(file["id"]),
            name=storable(str(file.get("filename") or file["id"])),
            url=str(file["url"]),
            content_type=str(file["content_type"]) if file.get("content_type") else None,
            size_bytes=file["size"] if isinstance(file.get("size"), int) else None,
        )
        for holder in holders
        for file in holder.get("attachments") or ()
        if file.get("id") and file.get("url")
    )
