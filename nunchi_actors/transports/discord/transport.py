"""The transport: one connection for one bot account, serving any number of agents and rooms."""

import importlib
import logging
from collections.abc import Callable, Sequence

import trio

from nunchi_actors.errors import TransportError, sole
from nunchi_actors.ports import Agent, Venue
from nunchi_actors.rules.text import visible

from . import remedies
from .account import Account, Seat
from .inbox import Inbox
from .link import Link
from .pacing import Pacing
from .routes import check_seats

logger = logging.getLogger(__name__)


class DiscordTransport:
    """For `Runtime.attach`, which returns once the rooms are caught up, or at the first outage."""

    def __init__(
        self,
        account: Account | str,
        *seats: Seat,
        pacing: Pacing | None = None,
        buffer_events: int = 10_000,
    ) -> None:
        """`account` may be just the token. Raises `ConfigError` if two seats share a room."""
        check_seats(seats)
        self._link = Link(Account(account) if isinstance(account, str) else account)
        self._seats = seats
        self._pacing = pacing or Pacing()
        self._buffer_events = max(1, buffer_events)

    @property
    def name(self) -> str:
        return "discord:" + ",".join(agent.id for agent in self.agents)

    @property
    def agents(self) -> Sequence[Agent]:
        return list({seat.agent.id: seat.agent for seat in self._seats}.values())

    async def run(
        self, venue: Venue, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
    ) -> None:
        # The import takes about a second, which the rest of the process need not wait for.
        await trio.to_thread.run_sync(importlib.import_module, "discord")
        report = _Reporter(self._link, venue, task_status.started)
        try:
            while True:
                report(await self._log_in_and_serve(venue, report))
                await trio.sleep(self._pacing.retry_delay(0))
        except BaseExceptionGroup as group:
            if fatal := group.subgroup(TransportError):
                raise sole(fatal) from None
            raise

    async def _log_in_and_serve(self, venue: Venue, report: "_Reporter") -> str:
        """Returns only if the login fails for a passing reason, with that reason."""
        from .client import open_client
        from .connection import Connection

        link = self._link
        members = any(seat.members for seat in self._seats)
        async with open_client(link.account, members=members) as client:
            answer = await client.log_in()
            if answer.ok:
                inbox = Inbox(self._buffer_events)
                link.client, link.inbox = client, inbox
                try:
                    connection = Connection(link, client, self._seats, venue, inbox, report)
                    await connection.run(self._pacing)
                finally:
                    link.client = link.inbox = None
                    link.set_up(False)
        if answer.status == 401:
            raise TransportError(remedies.sentence(remedies.wrong_token(link.account)))
        if answer.refused and link.account.api_url:
            raise TransportError(
                f"cannot log in: {answer.problem}; api_url should be the whole base of the API,"
                " as in https://discord.com/api/v10"
            )
        return f"cannot log in: {answer.problem}"


class _Reporter:
    """Tells the runtime of each outage and its end, and the log of each new reason."""

    def __init__(self, link: Link, venue: Venue, started: Callable[[], None]) -> None:
        self._link = link
        self._venue = venue
        self._started: Callable[[], None] | None = started

    def __call__(self, outage: str | None) -> None:
        self._link.set_up(outage is None)
        if self._started is not None:
            self._started()
            self._started = None
        is_news = self._link.is_news("outage", outage or "")
        if outage is None:
            logger.info("connected to Discord as %s", visible(self._link.directory.self_name))
            self._venue.connected(True)
        elif is_news:
            logger.warning("disconnected from Discord: %s; reconnecting", visible(outage))
            self._venue.connected(False, visible(outage))
