"""Which rooms are paused. None stands for every agent, or every room."""

from typing import NamedTuple

MAX_ORDERS = 10_000


class Order(NamedTuple):
    agent: str | None
    room: str | None
    paused: bool

    def covers(self, agent: str | None, room: str | None) -> bool:
        return self.agent in (None, agent) and self.room in (None, room)


def is_paused(orders: tuple[Order, ...], agent: str, room: str) -> bool:
    """The latest order that covers a room decides, so one room can resume while all are paused."""
    return next((order.paused for order in reversed(orders) if order.covers(agent, room)), False)


def with_order(orders: tuple[Order, ...], new: Order) -> tuple[Order, ...]:
    kept = tuple(order for order in orders if not new.covers(order.agent, order.room))
    if not new.paused and not any(order.paused for order in kept):
        return ()
    return (*kept, new)[-MAX_ORDERS:]
