"""Ways for a REST request to go wrong, and Discord's ordinary rate limits."""

import threading
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import trio
from attrs import define, field, frozen

from .server import Response


class Hold:
    """Keeps a request in flight until `release`. Safe to use from any thread."""

    def __init__(self) -> None:
        self.reached = False
        self._released = threading.Event()

    def release(self) -> None:
        self._released.set()

    async def wait(self) -> None:
        self.reached = True
        while not self._released.is_set():  # noqa: ASYNC110 (a trio.Event has one thread)
            await trio.sleep(0.01)


@frozen
class Fault:
    """What happens to one request. `Fault()` lets it through, to reach a later one.

    The request takes effect unless the fault gives a `status` or a `reset`; with `stored` it
    takes effect even so. A `hold` or a delay comes after that, and before the answer.
    """

    status: int | None = None
    on: str = field(default="post", kw_only=True)  # A route's name: see `rest.ROUTES`.
    stored: bool = field(default=False, kw_only=True)
    reset: bool = field(default=False, kw_only=True)
    retry_after: float = field(default=0.05, kw_only=True)  # For a 429.
    is_global: bool = field(default=False, kw_only=True)
    delay_seconds: float = field(default=0, kw_only=True)
    hold: Hold | None = field(default=None, kw_only=True)
    altered: Mapping[str, Any] = field(factory=dict, kw_only=True)  # Replaces keys of the answer.

    @property
    def takes_effect(self) -> bool:
        return self.stored or (self.status is None and not self.reset)

    def response(self, status: int) -> Response:
        if status == 429:
            return rate_limited(self.retry_after, is_global=self.is_global)
        if status == 403:
            return Response(status, {"message": "Missing Permissions", "code": 50013})
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        return Response(status, {"message": f"{status}: {phrase}", "code": 0})


def rate_limited(retry_after: float, *, is_global: bool = False) -> Response:
    body = {"message": "You are being rate limited.", "retry_after": retry_after}
    # discord.py takes a 429 without `Via` for a ban by the proxy in front of Discord.
    headers = {"Via": "1.1 google", "Retry-After": str(retry_after)}
    return Response(429, {**body, "global": is_global}, headers)


@define
class Bucket:
    limit: int
    seconds: float
    used: int = 0
    resets_at: float = 0

    def take(self) -> bool:
        now = trio.current_time()
        if now >= self.resets_at:
            self.used, self.resets_at = 0, now + self.seconds
        self.used += 1
        return self.used <= self.limit

    @property
    def reset_after(self) -> float:
        return round(max(self.resets_at - trio.current_time(), 0) + 0.001, 3)

    def headers(self, name: str) -> dict[str, str]:
        return {
            "X-RateLimit-Bucket": name,
            "X-RateLimit-Limit": str(self.limit),
            "X-RateLimit-Remaining": str(max(self.limit - self.used, 0)),
            "X-RateLimit-Reset-After": str(self.reset_after),
        }
