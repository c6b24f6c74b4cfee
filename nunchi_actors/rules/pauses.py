"""Which rooms are paused. None stands for every agent, or every room."""

from typing import NamedTuple

from nunchi_actors.errors import NunchiError

MAX_ORDERS = 10_000


class Order(NamedTuple):
    agent: str | None
    room: str | None
    paused: bool

    def covers(self, agent: str | None, room: str | None) -> bool:
        return self.agent in (None, agent) and self.room in (None, room)

    def overlaps(self, other: "Order") -> bool:
        pairs = ((self.agent, other.agent), (self.room, other.room))
        return all(None in pair or pair[0] == pair[1] for pair in pairs)


def is_paused(orders: tuple[Order, ...], agent: str, room: str) -> bool:
    """The latest order that covers a room decides, so one room can resume while all are paused."""
    return next((order.paused for order in reversed(orders) if order.covers(agent, room)), False)


def with_order(orders: tuple[Order, ...], new: Order) -> tuple[Order, ...]:
    """Raises at the limit, since to forget an older order would let its room speak."""
    kept = tuple(order for order in orders if not new.covers(order.agent, order.room))
    if not new.paused and not any(order.paused for order in kept):
        return ()
    if not new.paused and not any(order.paused and order.overlaps(new) for order in kept):
        return kept
    if len(kept) >= MAX_ORDERS:
        raise NunchiError(
            f"{MAX_ORDERS} pauses and exceptions to them stand, which is the limit; "
            "pause or resume a whole agent to clear its own"
        )
    return (*kept, new)
