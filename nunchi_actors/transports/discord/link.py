"""The state of one account's connection, which outlives each connection and each crash."""

from typing import TYPE_CHECKING

import trio

from .account import Account
from .directory import Directory
from .inbox import Inbox
from .recent import Recent, Toggles

if TYPE_CHECKING:
    from .client import Client

PARALLEL_LOOK_UPS = 8


class Link:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.directory = Directory()
        self.toggles = Toggles()
        self.client: Client | None = None
        self.inbox: Inbox | None = None
        # For what a room waits for. A flood of new threads must not become one of requests.
        self.look_ups = trio.CapacityLimiter(PARALLEL_LOOK_UPS)
        self._up = trio.Event()
        self._told: Recent[str] = Recent(1024)

    @property
    def is_up(self) -> bool:
        """Whether all that Discord has to tell has reached the inbox."""
        return self._up.is_set()

    def set_up(self, is_up: bool) -> None:
        if is_up:
            self._up.set()
        elif self.is_up:
            self._up = trio.Event()

    async def wait_up(self) -> None:
        await self._up.wait()

    def is_news(self, subject: str, problem: str) -> bool:
        """Whether the operator has yet to hear of this. An empty `problem` says that it is over."""
        told = self._told.get(subject) or ""
        if problem != told:
            self._told.put(subject, problem)
        return bool(problem) and problem != told
