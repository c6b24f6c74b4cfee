"""Turns each of Discord's events into what a room should hear."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import trio
from attrs import evolve

from nunchi_actors.contract import MembershipScope, Message
from nunchi_actors.contract.scalars import seconds_of
from nunchi_actors.errors import RoomUnavailable, describe
from nunchi_actors.ports import Venue
from nunchi_actors.rules.text import shorten, visible

from . import events
from .account import Seat
from .history import catch_up
from .ids import MALFORMED, Payload, message_id, snowflake
from .inbox import OVERFLOWED, Inbox
from .link import Link
from .recent import Recent
from .routes import Route, Routes

log = logging.getLogger(__name__)

STALL_SECONDS = 2.0
FRESH_EDIT_SECONDS = 900.0  # Every later update repeats the time of a message's last edit.
IN_CHANNELS = frozenset(
    {
        "MESSAGE_CREATE",
        "MESSAGE_UPDATE",
        "MESSAGE_DELETE",
        "MESSAGE_DELETE_BULK",
        "MESSAGE_REACTION_ADD",
        "MESSAGE_REACTION_REMOVE",
    }
)
OF_MEMBERS = frozenset({"GUILD_MEMBER_ADD", "GUILD_MEMBER_REMOVE", "THREAD_MEMBERS_UPDATE"})


class Intake:
    def __init__(self, link: Link, seats: Sequence[Seat], venue: Venue, inbox: Inbox) -> None:
        self._link = link
        self._seats = seats
        self._venue = venue
        self._inbox = inbox
        self.routes = Routes(link, seats, venue)
        self._caught_up: Recent[bool] = Recent(100_000)
        self._heard_live: Recent[bool] = Recent(10_000)
        self._stalled: Recent[bool] = Recent(1024)
        self._gap_reason = ""

    def begin_session(self, gap_reason: str) -> None:
        """Every room is now behind, and catches up before it hears anything new."""
        self._venue.cancel()
        self._caught_up.clear()
        self._gap_reason = gap_reason

    async def catch_up(self, route: Route, in_hand: object = None) -> None:
        if not self._caught_up.get(route.channel.id):
            self._caught_up.put(route.channel.id, True)
            with suppress(RoomUnavailable):
                await catch_up(self._link, self._inbox, route, self._gap_reason, in_hand)

    async def take(self, event: str, data: Payload) -> None:
        try:
            if event == OVERFLOWED:
                self._overflowed(data["channel_ids"])
            elif event in OF_MEMBERS:
                await self._members(event, data)
            elif route := await self.routes.find(data):
                await self.catch_up(route, data.get("id") if event == "MESSAGE_CREATE" else None)
                await self._in_channel(route, event, data)
            elif event in ("MESSAGE_CREATE", "MESSAGE_REACTION_ADD", "MESSAGE_REACTION_REMOVE"):
                self._refuse(data, "off-route: not a listed channel, thread or person")
        except RoomUnavailable as error:
            log.debug("dropped %s: %s", event, error)
        except (*MALFORMED, RecursionError) as error:
            problem = f"unreadable {event}: {visible(shorten(describe(error), 200))}"
            log.warning("skipped an %s", problem)
            self._refuse(data, problem)

    async def _in_channel(self, route: Route, event: str, data: Payload) -> None:
        match event:
            case "MESSAGE_CREATE":
                if heard := events.message(data, route.channel, self._link.directory):
                    self._heard_live.put(heard.event.id, True)
                    await self._offer(route, heard)
                else:
                    self._refuse(data, "a notice, and no part of the conversation")
            case "MESSAGE_UPDATE" if "content" in data and "author" in data:
                await self._edit(route, data)
            case "MESSAGE_DELETE" | "MESSAGE_DELETE_BULK":
                for deleted in data["ids"] if "ids" in data else [data["id"]]:
                    for holder in filter(None, (route, self._thread_from(route, deleted))):
                        await holder.room.delete(message_id(deleted))
            case "MESSAGE_REACTION_ADD":
                await self._offer(route, events.reaction(data, "add", self._link.toggles))
            case "MESSAGE_REACTION_REMOVE":
                await self._offer(route, events.reaction(data, "remove", self._link.toggles))

    async def _offer(self, route: Route, heard: events.Heard) -> None:
        """A full room gets a moment to make space. Then it drops events, until it has some."""
        if not self._stalled.get(route.channel.id):
            with trio.move_on_after(STALL_SECONDS):
                await route.room.observe(heard.event, **heard.beside)
                return
        accepted = route.room.observe_nowait(heard.event, **heard.beside)
        self._stalled.put(route.channel.id, not accepted)

    async def _edit(self, route: Route, data: Payload) -> None:
        # A pin or a link's preview is an update too, and must not bring an old mention to life.
        edited_at = seconds_of(data.get("edited_timestamp")) or 0
        is_fresh = time.time() - edited_at < FRESH_EDIT_SECONDS
        if not (is_fresh or self._heard_live.get(message_id(data["id"]))):
            return
        heard = events.message(data, route.channel, self._link.directory)
        if heard is None or not isinstance(message := heard.event, Message):
            return
        await route.room.edit(message, actors=heard.actors)
        if thread := self._thread_from(route, data["id"]):
            # Without its mentions, so that one edit wakes the agent in one room.
            await thread.room.edit(evolve(message, mentioned_actor_ids=()), actors=heard.actors)

    def _thread_from(self, route: Route, message: object) -> Route | None:
        """The thread that grew from a message: it has the message's id, and a copy of it."""
        thread = self.routes.known(snowflake(message))
        return thread if thread and thread.channel.parent_id == route.channel.id else None

    async def _members(self, event: str, data: Payload) -> None:
        changes: list[tuple[Payload, Literal["join", "leave"]]]
        if event == "THREAD_MEMBERS_UPDATE":
            scope = MembershipScope(kind="thread", id=snowflake(data["id"]))
            channel_ids = [scope.id]
            changes = [
                (added.get("member") or {"user": {"id": added["user_id"]}}, "join")
                for added in data.get("added_members") or ()
            ]
            removed = data.get("removed_member_ids") or ()
            changes += [({"user": {"id": user_id}}, "leave") for user_id in removed]
        else:
            scope = MembershipScope(kind="space", id=snowflake(data["guild_id"]))
            channels = map(self._link.directory.channels.get, self.routes.configured)
            channel_ids = [
                c.id for c in channels if c and c.guild_id == scope.id and not c.is_forum
            ]
            changes = [(data, "join" if event == "GUILD_MEMBER_ADD" else "leave")]
        for route in filter(None, map(self.routes.known, channel_ids)):
            if route.seat.members:
                await self.catch_up(route)
                for member, change in changes:
                    with suppress(RoomUnavailable):
                        heard = events.membership(member, scope, change, self._link.toggles)
                        await self._offer(route, heard)

    def _overflowed(self, channel_ids: set[str]) -> None:
        for route in filter(None, map(self.routes.known, channel_ids)):
            log.warning("events in %s came faster than they could be read", route.channel.label)
            with suppress(RoomUnavailable):
                route.room.gap("Discord's events came faster than they could be read")

    def _refuse(self, data: Payload, reason: str) -> None:
        channel_id, discord_id = str(data.get("channel_id")), str(data.get("id"))
        channel_id = channel_id[:20] if channel_id.isdecimal() else "unknown"
        event_id = f"discord:message:{discord_id[:20]}" if discord_id.isdecimal() else None
        route = self.routes.known(channel_id)
        for seat in [route.seat] if route else self._seats:
            self._venue.refuse(seat.agent, channel_id, event_id, reason)
