"""Catching up on what was said while no session was listening."""

import logging
from collections.abc import Sequence

import trio
from attrs import evolve

from . import events
from .ids import MALFORMED, Payload, message_behind
from .inbox import Inbox
from .link import Link
from .paths import MESSAGES
from .routes import Route

log = logging.getLogger(__name__)

# How long the gateway gets to deliver a message that the history already shows.
LIVE_GRACE_SECONDS = 0.5


async def catch_up(
    link: Link, inbox: Inbox, route: Route, why: str, in_hand: object = None
) -> None:
    """Record the gap in a room that has a past, and backfill it as context.

    History stops short of the first message that this session hears live, `in_hand` or still in
    the inbox: backfilled, that one would count as a duplicate and wake nobody.
    """
    newest_event_id = await route.room.newest_message_id()
    if newest_event_id is not None:
        route.room.gap(why)
    newest = int(message_behind(newest_event_id) or 0)
    missed = [data for data in await _recent(link, route) if _number(data["id"]) > newest]
    if not missed:
        return

    def first_live() -> int | None:
        live = map(_number, [in_hand, *inbox.waiting_messages(route.channel.id)])
        return min((number for number in live if number > newest), default=None)

    if first_live() is None:
        await trio.sleep(LIVE_GRACE_SECONDS)
    boundary = first_live()
    for data in missed:
        if boundary is None or _number(data["id"]) < boundary:
            await _backfill(link, route, data)


async def _recent(link: Link, route: Route) -> Sequence[Payload]:
    """The latest messages, oldest first. None at all if Discord will not give them."""
    count, channel = route.seat.backfill_messages, route.channel
    if count == 0 or channel.is_forum or link.client is None:
        return ()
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


async def _backfill(link: Link, route: Route, data: Payload) -> None:
    try:
        if heard := events.message(data, route.channel, link.directory):
            await route.room.observe(heard.event, **evolve(heard, context_only=True).beside)
    except MALFORMED as error:
        log.warning("skipped a message in the history of %s: %r", route.channel.label, error)


def _number(snowflake: object) -> int:
    return int(str(snowflake)) if str(snowflake).isdecimal() else 0
