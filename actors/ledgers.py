"""How the executor records an effect on each side of the commit point."""

from collections.abc import Callable, Sequence

from attrs import frozen

from nunchi_actors.actors.continuation import Continuation
from nunchi_actors.errors import BackendError
from nunchi_actors.journal import GrantRow, TurnLog
from nunchi_actors.ports import Action, Delivery

Result = Delivery | BackendError


@frozen(kw_only=True)
class EffectLedger:
    log: TurnLog
    action: Action
    continuation: Continuation | None
    grant: GrantRow | None = None  # Consumed with the intent, and given the effect's status.
    # Hands a delivered post to observation, and returns the ids under which it is known.
    remember: Callable[[Delivery], Sequence[str]] = lambda _: ()

    async def intend(self) -> None:
        self.log.intend(self.action, *self._grant("unknown"))
        await self.log.room.journal.flush()

    def abort(self) -> None:
        self.log.abort(*self._grant("aborted"))

    async def conclude(self, result: Result | None) -> None:
        delivery = _delivery(result)
        self.log.conclude(delivery, self.remember(delivery), *self._grant(delivery.status))
        if self.continuation:
            await self.continuation.settle()

    def _grant(self, status: str) -> list[GrantRow]:
        return [self.grant._replace(status=status)] if self.grant else []


def _delivery(result: object) -> Delivery:
    """Only an explicit answer is better than `unknown`."""
    if isinstance(result, Delivery):
        return result
    if isinstance(result, BackendError):
        return Delivery(status="unknown", detail=result.detail)
    if result is None:
        return Delivery(status="unknown", detail="no acknowledgement came before the deadline")
    return Delivery(status="unknown", detail=f"expected a Delivery, got {type(result).__name__}")
