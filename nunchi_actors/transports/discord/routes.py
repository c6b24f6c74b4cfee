"""Which agent, if any, sits in a channel."""

from collections.abc import Sequence

from attrs import frozen

from nunchi_actors.contract import Place
from nunchi_actors.errors import ConfigError, NunchiError
from nunchi_actors.ports import Agent, Room, Venue

from .account import DiscordSeat
from .api import CHANNEL, MALFORMED, Payload, actor_id, scope_id, snowflake
from .directory import DIRECT, Channel, Link
from .outlet import DiscordOutlet, TypingOutlet


class LookUpFailed(NunchiError):
    """Discord did not say what a channel is, so an agent may well sit in it."""


@frozen
class Route:
    """A channel, with the seat and the room of the agent that sits in it."""

    seat: DiscordSeat
    channel: Channel
    room: Room


def check_seats(seats: Sequence[DiscordSeat]) -> None:
    """Raise `ConfigError` if a seat has no room, or two seats share one."""
    problems = [] if seats else ["a Discord transport needs at least one seat"]
    taken: dict[tuple[str, str], DiscordSeat] = {}
    for seat in seats:
        places = [("channel", key) for key in seat.rooms]
        places += [("direct messages with", key) for key in seat.direct_messages]
        if not places:
            problems.append(f"agent {seat.agent.id} has no Discord room; list a channel's id")
        for place in places:
            if (other := taken.setdefault(place, seat)) is not seat:
                problems.append(
                    f"agents {other.agent.id} and {seat.agent.id} would be one and the same bot in"
                    f" {' '.join(place)}; give each an account and a token of its own"
                )
    if problems:
        raise ConfigError(*problems)


class Routes:
    """Finds the route for a channel or an event."""

    def __init__(self, link: Link, seats: Sequence[DiscordSeat], venue: Venue) -> None:
        self._link = link
        self._venue = venue
        self.seats = seats
        self._by_channel = {key: seat for seat in seats for key in seat.rooms}
        self.by_person = {key: seat for seat in seats for key in seat.direct_messages}
        self.configured = tuple(self._by_channel)
        venue.offer_rooms(self._open_room)

    def known(self, channel_id: str) -> Route | None:
        """The route to a listed channel, a thread of one, or a direct channel that was opened."""
        channel = self._link.directory.channels.get(channel_id) or Channel(channel_id)
        seat = self._by_channel.get(channel_id)
        if seat is None and channel.is_thread:
            seat = self._by_channel.get(channel.parent_id or "")
        if seat is None:
            return None
        place = Place(
            platform="discord",
            id=channel.id,
            continuity_scope_id=scope_id(channel.id),
            name=channel.name,
            kind="direct" if channel.type == DIRECT else "group",
        )
        outlet = (TypingOutlet if seat.typing else DiscordOutlet)(self._link, seat, channel)
        own_id = actor_id(self._link.directory.self_id)
        return Route(seat, channel, self._venue.room(seat.agent, place, outlet, actor_id=own_id))

    async def find(self, data: Payload) -> Route | None:
        """The route for an event, asking Discord about a channel that the gateway never named.

        Raises `LookUpFailed`.
        """
        channel_id = snowflake(data["channel_id"])
        channel = self._link.directory.channels.get(channel_id)
        if channel_id not in self._by_channel:
            if data.get("guild_id"):
                if channel is None:
                    await self._look_up(channel_id)
            elif channel is None or channel.type == DIRECT:
                user = data.get("author") or data.get("user") or {}
                person = user.get("id") or data.get("user_id")
                if str(person) in self.by_person and not data.get("webhook_id"):
                    self.add_direct(channel_id, str(person))
        return self.known(channel_id)

    def hearing_members(self, guild_id: str) -> list[str]:
        """The listed channels that may be in this server, and whose seats have `members`."""
        listed = (key for key in self.configured if self._by_channel[key].members)
        found = ((key, self._link.directory.channels.get(key)) for key in listed)
        return [key for key, channel in found if channel is None or channel.guild_id == guild_id]

    def add_direct(self, channel_id: str, person_id: str) -> None:
        self._link.directory.channels.put(channel_id, Channel(channel_id, DIRECT))
        self._by_channel[channel_id] = self.by_person[person_id]

    async def _open_room(self, agent: Agent, room_id: str) -> None:
        """Seat the agent in a channel, thread or direct room in which nothing has happened yet."""
        link = self._link
        if not (
            link.is_up and room_id.isdecimal() and any(s.agent.id == agent.id for s in self.seats)
        ):
            return
        if room_id not in self._by_channel and link.directory.channels.get(room_id) is None:
            await self._look_up(room_id)
        self.known(room_id)

    async def _look_up(self, channel_id: str) -> None:
        """An archived thread that comes back to life may speak before it is announced."""
        assert self._link.client is not None
        directory = self._link.directory
        async with self._link.look_ups:
            answer = await self._link.client.request("GET", CHANNEL, channel_id=channel_id)
        if answer.refused:
            directory.channels.put(channel_id, Channel(channel_id))  # So as to ask only once.
            return
        try:
            people = [str(user["id"]) for user in answer.body.get("recipients", ())]
            if answer.body["type"] == DIRECT and people and people[0] in self.by_person:
                self.add_direct(channel_id, people[0])
            else:
                directory.learn_channel(answer.body)
        except MALFORMED:
            raise LookUpFailed(
                f"cannot tell whether {channel_id} is a thread of a listed channel:"
                f" {answer.problem}"
            ) from None
