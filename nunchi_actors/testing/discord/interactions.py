"""Button presses and slash commands, and the bot's answers to them."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from attrs import define, field

from .model import Bot, Channel, Json, Message, User
from .server import Refusal
from .world import World

COMMAND, COMPONENT = 2, 3
_MESSAGE, _DEFERRED_MESSAGE, _UPDATE = 4, 5, 7
_EPHEMERAL = 1 << 6


@define(eq=False)
class Interaction:
    """One press or command, with the bot's answers."""

    id: str
    token: str = field(repr=False)
    message: Message | None
    began: float = field(factory=time.monotonic)
    callback_type: int | None = None
    is_ephemeral: bool = False
    answers: list[str] = field(factory=list)  # Each text that the bot has answered with.


class Interactions:
    """Starts interactions, and checks the bot's answers as Discord does."""

    def __init__(self, world: World) -> None:
        self.patience_seconds = 3.0  # Discord's limit for the first answer.
        self._world = world
        self._by_token: dict[str, Interaction] = {}

    def press(self, message: Message, custom_id: str, user: User) -> Interaction:
        assert isinstance(message.author, Bot)
        data = {"component_type": 2, "custom_id": custom_id}
        return self._begin(COMPONENT, data, message.author, message.channel, user, message)

    def command(
        self, words: str, options: Mapping[str, Any], bot: Bot, channel: Channel, user: User
    ) -> Interaction:
        name, *subcommands = words.removeprefix("/").split()
        registered = next((each for each in bot.commands if each["name"] == name), None)
        if registered is None:
            raise LookupError(f"{bot.name} has registered no command /{name}")
        nested: list[Json] = [
            {"name": key, "type": 5 if isinstance(value, bool) else 3, "value": value}
            for key, value in options.items()
        ]
        for subcommand in reversed(subcommands):
            nested = [{"name": subcommand, "type": 1, "options": nested}]
        data = {"id": registered["id"], "name": name, "type": 1, "options": nested}
        return self._begin(COMMAND, data, bot, channel, user, None)

    def call_back(self, token: str, body: Json) -> None:
        interaction = self._by_token.get(token)
        if interaction is not None and interaction.callback_type is not None:
            raise Refusal(400, 40060, "Interaction has already been acknowledged.")
        if interaction is None or time.monotonic() - interaction.began > self.patience_seconds:
            raise Refusal(404, 10062, "Unknown interaction")
        data = body.get("data") or {}
        interaction.callback_type = body["type"]
        interaction.is_ephemeral = bool(data.get("flags", 0) & _EPHEMERAL)
        if body["type"] in (_MESSAGE, _UPDATE):
            self.follow_up(token, data, edits=body["type"] == _UPDATE)

    def follow_up(self, token: str, data: Json, *, edits: bool) -> None:
        interaction = self._by_token.get(token)
        if interaction is None or interaction.callback_type is None:
            raise Refusal(404, 10015, "Unknown Webhook")
        if len(data.get("content") or "") > 2000:
            raise Refusal(400, 50035, "Invalid Form Body")
        if data.get("content"):
            interaction.answers.append(data["content"])
        has_own_message = interaction.callback_type in (_MESSAGE, _DEFERRED_MESSAGE)
        if edits and interaction.message and not has_own_message:
            fields: Json = {key: data[key] for key in ("components", "embeds") if key in data}
            self._world.edit(interaction.message, data.get("content"), fields)

    def _begin(
        self, kind: int, data: Json, bot: Bot, channel: Channel, user: User, about: Message | None
    ) -> Interaction:
        interaction = Interaction(self._world.new_id(), secrets.token_urlsafe(), about)
        self._by_token[interaction.token] = interaction
        payload = {
            "id": interaction.id,
            "application_id": bot.id,
            "type": kind,
            "token": interaction.token,
            "version": 1,
            "data": data,
            "channel": channel.payload(),
            "attachment_size_limit": 10 * 1024 * 1024,
            **channel.where(),
            **({"member": user.member()} if channel.guild else {"user": user.payload()}),
            **({"message": about.payload()} if about else {}),
        }
        for session in self._world.sessions.values():
            if session.bot is bot and session.serves(channel.guild):
                session.push("INTERACTION_CREATE", payload)
        return interaction
