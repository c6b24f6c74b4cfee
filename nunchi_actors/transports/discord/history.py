"""Catching up on what was said, edited and deleted while no session was listening."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import trio
from attrs import evolve

from nunchi_actors.errors import RoomUnavailable

from . import events
from .directory import Channel
from .edits import apply_edit
from .ids import MALFORMED, Payload, created_at, message_behind, message_id, number_of
from .inbox import Inbox
from .link import Link
from .paths import MESSAGES
from .recent import Recent
from .routes import Route, Routes

logger = logging.getLogger(__name__)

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
            # Before the page is read, or a post of our own could be newer than it and seem gone.
            held = await route.room.message_ids(route.seat.backfill_messages)
            if page := await self._latest(route):
                newest = number_of(message_behind(newest_event_id))
                await self._recover_deletes(route, page, held)
                if message_id(route.channel.id) in held:
                    await self._recover_copy(route)
                await self._recover_edits(route, page, newest)
                await self._backfill(route, page, newest)

    async def _latest(self, route: Route) -> Sequence[Payload]:
        """The latest messages, oldest first. None at all if Discord will not give them."""
        count = route.seat.backfill_messages
        if count == 0 or route.channel.is_forum:
            return ()
        return (await self._read(route.channel, limit=count) or ())[-count:]

    async def _read(self, channel: Channel, **query: int) -> Sequence[Payload] | None:
        """Messages, oldest first. None if Discord will not give them."""
        link = self._link
        if link.client is None:
            return None
        async with link.look_ups:
            answer = await link.client.request(
                "GET", MESSAGES, channel_id=channel.id, options={"params": query}
            )
        if not (answer.ok and isinstance(answer.body, list)):
            if link.is_news("history", answer.problem):
                logger.warning("no backfill for %s: %s", channel.label, answer.problem)
            return None
        link.is_news("history", "")
        messages = [
            each for each in answer.body if isinstance(each, dict) and number_of(each.get("id"))
        ]
        return sorted(messages, key=lambda data: number_of(data["id"]))

    async def _recover_copy(self, thread: Route) -> None:
        """A session is not told of an archived thread, so its first message changes unnoticed.

        Call it once the thread's own history has been read: that proves the permission, without
        which Discord answers with an empty page.
        """
        directory, number = self._link.directory, number_of(thread.channel.id)
        parent = directory.channels.get(thread.channel.parent_id)
        if parent is None or parent.is_forum or not thread.channel.is_thread:
            return
        if (page := await self._read(parent, after=number - 1, limit=1)) is None:
            return
        if not page or number_of(page[0]["id"]) > number:
            await thread.room.delete(message_id(number))
        elif number_of(page[0]["id"]) == number:
            with _skipping_if_unreadable(thread):
                if events.edited_at(page[0]):
                    await apply_edit(thread, page[0], directory)

    async def _recover_deletes(
        self, route: Route, page: Sequence[Payload], held: Sequence[str]
    ) -> None:
        """Only a message that is newer than the page's oldest can be missing from it."""
        present = [number_of(data["id"]) for data in page]
        for number in (number_of(message_behind(event_id)) for event_id in held):
            if number > present[0] and number not in present:
                for holder in self._holders(route, number):
                    await holder.room.delete(message_id(number))

    async def _recover_edits(self, route: Route, page: Sequence[Payload], newest: int) -> None:
        """Leaves out those that this session hears live, which may be news."""
        edited = {}
        for data in page:
            with _skipping_if_unreadable(route):
                number = number_of(data["id"])
                if number <= newest and events.edited_at(data) >= int(created_at(newest)):
                    edited[number] = data

        def unheard() -> set[int]:
            live = self._inbox.waiting_ids(route.channel.id, "MESSAGE_UPDATE")
            return edited.keys() - map(number_of, live)

        if unheard():
            await trio.sleep(LIVE_GRACE_SECONDS)
        for number in sorted(unheard()):
            with _skipping_if_unreadable(route):
                for holder in self._holders(route, number):
                    await apply_edit(holder, edited[number], self._link.directory)
                    route.room.cancel()  # A new mention in it is old by now, and wakes nobody.

    def _holders(self, route: Route, number: int) -> list[Route]:
        thread = self._link.directory.thread_from(route.channel.id, number)
        copy = self._routes.known(thread.id) if thread else None
        return [route, copy] if copy else [route]

    async def _backfill(self, route: Route, page: Sequence[Payload], newest: int) -> None:
        """Stops short of the first message that this session hears live.

        Backfilled, that one would count as a duplicate and wake nobody.
        """
        missed = [data for data in page if number_of(data["id"]) > newest]

        def first_live() -> int | None:
            live = map(number_of, self._inbox.waiting_ids(route.channel.id, "MESSAGE_CREATE"))
            return min((number for number in live if number > newest), default=None)

        if missed and first_live() is None:
            await trio.sleep(LIVE_GRACE_SECONDS)
        boundary = first_live()
        for data in missed:
            if boundary is None or number_of(data["id"]) < boundary:
                with _skipping_if_unreadable(route):
                    if heard := events.message(data, route.channel, self._link.directory):
                        context = evolve(heard, context_only=True)
                        await route.room.observe(context.event, **context.beside)


@contextmanager
def _skipping_if_unreadable(route: Route) -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        logger.warning("skipped a message in the history of %s: %r", route.channel.label, error)
