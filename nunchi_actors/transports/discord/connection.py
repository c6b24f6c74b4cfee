"""One logged-in client at work: the gateway fills the inbox, and the intake empties it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import trio

from nunchi_actors.errors import TransportError
from nunchi_actors.ports import Finding, Venue

from . import checks, paths, remedies
from .account import Seat
from .client import Client
from .directory import CATEGORY, Channel
from .gateway import Gateway
from .history import History
from .ids import MALFORMED, Payload, actor_id, snowflake
from .inbox import DISCONNECTED, Inbox
from .intake import Intake
from .interactions import MAX_AT_ONCE, Interactions
from .link import PARALLEL_LOOK_UPS, Link
from .pacing import Pacing
from .routes import Routes

logger = logging.getLogger(__name__)

GUILD_SECONDS = 2.0  # How long after READY the gateway gets to describe the listed channels.


class Connection:
    def __init__(
        self,
        link: Link,
        client: Client,
        seats: Sequence[Seat],
        venue: Venue,
        inbox: Inbox,
        report: Callable[[str | None], None],
    ) -> None:
        """`report` is told why the connection is down, or None once it is up."""
        self._link = link
        self._client = client
        self._seats = seats
        self._inbox = inbox
        self._report = report
        self._venue = venue
        self._routes = Routes(link, seats, venue)
        self._history = History(link, self._routes, inbox)
        self._intake = Intake(link, self._routes, self._history, venue)
        self._interactions = Interactions(client, seats, self._routes, venue, inbox)
        self._interacting: trio.Nursery | None = None
        self._described = trio.Event()
        self._sessions = 0

    async def run(self, pacing: Pacing) -> None:
        intents = checks.privileged_intents(members=any(seat.members for seat in self._seats))
        async with trio.open_nursery() as self._interacting, trio.open_nursery() as nursery:
            nursery.start_soon(Gateway(self._client, pacing, intents, self._receive).run)
            await self._inbox.serve(self._take_news, self._intake.take)

    async def _take_news(self, event: str, data: Payload) -> None:
        if event == "READY":
            await self._begin_session(data)
        self._report(data["why"] if event == DISCONNECTED else None)

    def _receive(self, event: str, data: Payload) -> None:
        """Called by the gateway. The directory learns at once, so no overflow can blind it."""
        data = data if isinstance(data, dict) else {}
        directory = self._link.directory
        try:
            directory.learn(event, data)
        except MALFORMED as error:
            logger.warning("skipped an unreadable %s: %r", event, error)
        if event == "GUILD_CREATE" and all(map(directory.channels.get, self._routes.configured)):
            self._described.set()
        if event in ("CHANNEL_DELETE", "GUILD_DELETE") and not data.get("unavailable"):
            self._tell_of_loss(str(data.get("id")))
        if event == DISCONNECTED:
            self._link.set_up(False)
        for channel_id in self._intake.channels_of(event, data):
            self._inbox.put(channel_id, event, data)
        if event in ("READY", "RESUMED", DISCONNECTED):
            self._inbox.announce(event, data)
        elif event == "INTERACTION_CREATE" and self._interacting is not None:
            # These cannot wait in line: Discord wants an answer within three seconds.
            if len(self._interacting.child_tasks) < MAX_AT_ONCE:
                self._interacting.start_soon(self._interactions.take, data)
            else:
                logger.warning("dropped an interaction: too many are under way")

    async def _begin_session(self, ready: Payload) -> None:
        own_id = actor_id(ready["user"]["id"])
        for agent in (seat.agent for seat in self._seats):
            if agent.actor_id not in (None, own_id):
                raise TransportError(remedies.wrong_account(agent.id, str(agent.actor_id), own_id))
        self._sessions += 1
        first = self._sessions == 1
        self._venue.cancel()
        self._history.begin_session("restarted" if first else "the Discord session was lost")
        if self._routes.configured:
            with trio.move_on_after(GUILD_SECONDS):
                await self._described.wait()
        unreachable: list[Finding] = []
        limiter = trio.CapacityLimiter(PARALLEL_LOOK_UPS)
        async with trio.open_nursery() as nursery:
            if first:
                application = ready.get("application") or ready["user"]
                nursery.start_soon(self._interactions.register, snowflake(application["id"]))
            for channel_id in self._routes.configured:
                nursery.start_soon(self._open_room, channel_id, unreachable, limiter)
            for person_id in self._routes.by_person if self._link.account.serves(None) else ():
                nursery.start_soon(self._open_direct, person_id, limiter)
        if first and len(unreachable) == len(self._routes.configured) + len(self._routes.by_person):
            raise TransportError("\n".join(map(remedies.sentence, unreachable)))
        for finding in unreachable:
            self._tell(finding)

    async def _open_room(
        self, channel_id: str, unreachable: list[Finding], limiter: trio.CapacityLimiter
    ) -> None:
        directory = self._link.directory
        async with limiter:
            found = await checks.find_channel(self._client, directory, channel_id)
            if isinstance(found, Channel):
                if not self._link.account.serves(found.guild_id):
                    logger.info("%s belongs to another shard", found.label)
                    return
                finding = checks.check_channel(directory, found)
                if found.type == CATEGORY:
                    unreachable.append(finding)
                    return
                self._tell(finding)
            elif found.status == "failed":
                unreachable.append(found)
                return
            else:
                self._tell(found)
            if route := self._routes.known(channel_id):
                await self._history.catch_up(route)

    async def _open_direct(self, person_id: str, limiter: trio.CapacityLimiter) -> None:
        """If this fails, the person's next message opens the room instead."""
        async with limiter:
            options = {"json": {"recipient_id": person_id}}
            answer = await self._client.request("POST", paths.DIRECT_CHANNELS, options=options)
            with suppress(*MALFORMED):
                channel_id = snowflake(answer.body["id"])
                self._routes.add_direct(channel_id, person_id)
                if route := self._routes.known(channel_id):
                    await self._history.catch_up(route)

    def _tell_of_loss(self, channel_or_guild_id: str) -> None:
        for channel in filter(
            None, map(self._link.directory.channels.get, self._routes.configured)
        ):
            if channel_or_guild_id in (channel.id, channel.guild_id):
                self._tell(remedies.lost_channel(channel))

    def _tell(self, finding: Finding) -> None:
        problem = "" if finding.status == "ok" else remedies.sentence(finding)
        if self._link.is_news(finding.subject, problem):
            logger.log(
                logging.ERROR if finding.status == "failed" else logging.WARNING, "%s", problem
            )
