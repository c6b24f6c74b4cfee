"""Giving a stored message its new text."""

from attrs import evolve

from nunchi_actors.contract import Message

from . import events
from .directory import Directory
from .ids import Payload
from .routes import Route


async def apply_edit(route: Route, data: Payload, directory: Directory) -> None:
    """`route` leads to the message's own channel, or to the thread that holds a copy of it."""
    home = directory.channels.get(str(data.get("channel_id"))) or route.channel
    heard = events.message(data, home, directory)
    if heard and isinstance(message := heard.event, Message):
        if home.id != route.channel.id:  # So that one edit wakes the agent in one room.
            message = evolve(message, mentioned_actor_ids=())
        await route.room.edit(message, actors=heard.actors)
