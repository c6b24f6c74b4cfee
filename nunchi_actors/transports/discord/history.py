"""Catching up on what was said while no session was listening."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import trio
from attrs import evolve

from nunchi_actors.errors import RoomUnavailable

from . import events
from .ids import MALFORMED, Payload, message_behind
from .inbox import Inbox
from .link import Link
from .paths import MESSAGES
from .recent import Recent
from .routes import Route, Routes

log = logging.getLogger(__name__)

# How long the gateway gets to deliver what the history already shows.
LIVE_GRACE_SECONDS = 0.5


class History:
    def __init__(self, link: Link, routes: Routes, inbox: Inbox) -> None:
        self._link = link
        self._routes = routes
        self._inbox = inbox
        self._caught_up: Recent[bool] = Recent(100_000)
        self._gap_reason = ""

    def begin_session(self, gap_reason: str) -> None:
        """Every room is now behind, and catches up before it hears anything new."""
        self._caught_up.clear()
        self._gap_reason = gap_reason

    async def catch_up(self, route: Route) -> None:
        """Once in a session: record the gap in a room that has a past, and fill it as context."""
        if self._caught_up.get(route.channel.id):
            return
        self._caught_up.put(route.channel.id, True)
        with suppress(RoomUnavailable):
            newest_event_id = await route.room.newest_message_id()
            if newest_event_id is not None:
                route.room.gap(self._gap_reason)
            if page := await self._latest(route):
                await self._backfill(route, page, _number(message_behind(newest_event_id)))

    async def _latest(self, route: Route) -> Sequence[Payload]:
        """The latest messages, oldest first. None at all if Discord will not give them."""
        link, count, channel = self._link, route.seat.backfill_messages, route.channel
        if count == 0 or channel.is_forum or link.client is None:
            return ()
        async with link.look_ups:
            answer = await link.client.request(
                "GET", MESSAGES, channel_id=channel.id, options={"params": {"limit": count}}
            )
        if not (answer.ok and isinstance(answer.body, list)):
            if link.is_news("history", answer.problem):
                log.warning("no backfill for %s: %s", channel.label, answer.problem)
            return ()
        link.is_news("history", "")
        messages = [data for data in answer.body if isinstance(data, dict) and "id" in data]
        return sorted(messages, key=lambda data: _number(data["id"]))[-count:]

    async def _backfill(self, route: Route, page: Sequence[Payload], newest: int) -> None:
        """Stops short of the first message that this session hears live.

        Backfilled, that one would count as a duplicate and wake nobody.
        """
        missed = [data for data in page if _number(data["id"]) > newest]

        def first_live() -> int | None:
            live = map(_number, self._inbox.waiting_ids(route.channel.id, "MESSAGE_CREATE"))
            return min((number for number in live if number > newest), default=None)

        if missed and first_live() is None:
            await trio.sleep(LIVE_GRACE_SECONDS)
        boundary = first_live()
        for data in missed:
            if boundary is None or _number(data["id"]) < boundary:
                with _skipping_if_unreadable(route):
                    if heard := events.message(data, route.channel, self._link.directory):
                        context = evolve(heard, context_only=True)
                        await route.room.observe(context.event, **context.beside)


@contextmanager
def _skipping_if_unreadable(route: Route) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        log.warning("skipped a message in the history of %s: %r", route.channel.label, error)


def _number(snowflake: object) -> int:
    return int(str(snowflake)) if str(snowflake).isdecimal() else 0
