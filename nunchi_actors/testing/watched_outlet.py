"""The sending side of a room, watched."""

from nunchi_actors.ports import (
    Approval,
    Delivery,
    Effect,
    Outlet,
    Post,
    Send,
    action_document,
)

from .history import Key
from .witness import Witness


def watched_outlet(send: Send | Outlet, key: Key, witness: Witness) -> Outlet:
    """The host shows typing only through an outlet that overrides it, so the twin follows suit."""
    types = isinstance(send, Outlet) and type(send).typing is not Outlet.typing
    return (_TypingOutlet if types else _WatchedOutlet)(send, key, witness)


class _WatchedOutlet(Outlet):
    def __init__(self, send: Send | Outlet, key: Key, witness: Witness) -> None:
        if not (isinstance(send, Outlet) or callable(send)):
            raise TypeError(f"send must be an async function or an Outlet, not {send!r}")
        self._send = send
        self._inner = send if isinstance(send, Outlet) else Outlet()
        self._key = key
        self._witness = witness
        self._history = witness.history
        self.media_hosts = self._inner.media_hosts

    async def ready(self) -> None:
        await self._witness.pass_gates("ready", self._history.latest_turn(self._key))
        await self._inner.ready()

    def parts(self, action: Post) -> int:
        return self._inner.parts(action)

    async def send(self, effect: Effect) -> Delivery:
        send = self._send
        return await self._witness.effect(
            self._key,
            effect.id,
            action_document(effect.action),
            effect.deadline,
            lambda: send.send(effect) if isinstance(send, Outlet) else send(effect.action),
        )

    async def ask_approvers(self, approval: Approval) -> None:
        with self._history.span("asking approvers", self._history.turns[approval.request_id]):
            await self._inner.ask_approvers(approval)


class _TypingOutlet(_WatchedOutlet):
    async def typing(self) -> None:
        with self._history.span("typing", self._history.latest_turn(self._key)):
            await self._inner.typing()
