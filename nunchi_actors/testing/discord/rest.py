"""Takes a request through authentication, faults and rate limits to its endpoint."""

import re
from collections import defaultdict, deque

import trio

from .endpoints import Endpoints
from .faults import Bucket, Fault, rate_limited
from .server import Refusal, Request, Response
from .world import World

API = "/api/v10"
_CHANNEL = API + r"/channels/(\d+)"
ROUTES = {
    "login": f"GET {API}/users/@me",
    "application": f"GET {API}(?:/oauth2)?/applications/@me",
    "gateway": f"GET {API}/gateway/bot",
    "guild": rf"GET {API}/guilds/(\d+)",
    "member": rf"GET {API}/guilds/(\d+)/members/(\d+)",
    "channel": f"GET {_CHANNEL}",
    "direct": f"POST {API}/users/@me/channels",
    "history": f"GET {_CHANNEL}/messages",
    "post": f"POST {_CHANNEL}/messages",
    "edit": rf"PATCH {_CHANNEL}/messages/(\d+)",
    "react": rf"(?:PUT|DELETE) {_CHANNEL}/messages/(\d+)/reactions/([^/]+)/@me",
    "typing": f"POST {_CHANNEL}/typing",
    "commands": rf"(?:GET|POST) {API}/applications/(\d+)/commands",
    "callback": rf"POST {API}/interactions/\d+/([^/]+)/callback",
    "follow_up": rf"(?:POST|PATCH) {API}/webhooks/\d+/([^/]+)(?:/messages/@original)?",
    "attachment": r"GET /attachments/(\d+)/[^/]+",
}
_NEED_NO_TOKEN = ("callback", "follow_up", "attachment")


class Rest:
    def __init__(
        self, world: World, endpoints: Endpoints, rate_limit: tuple[int, float] | None
    ) -> None:
        self.requests: list[Request] = []
        self.faults: defaultdict[str, deque[Fault]] = defaultdict(deque)
        self.removed_routes: set[str] = set()
        self._world = world
        self._endpoints = endpoints
        self._rate_limit = rate_limit
        self._buckets: dict[tuple[str, ...], Bucket] = {}

    async def handle(self, request: Request) -> Response | None:
        self.requests.append(request)
        for kind, pattern in ROUTES.items():
            if found := re.fullmatch(pattern, f"{request.method} {request.path}"):
                request.kind = kind
                if kind not in self.removed_routes:
                    return await self._with_fault(request, found.groups())
        return Refusal(404, 0, "404: Not Found").response

    async def _with_fault(self, request: Request, arguments: tuple[str, ...]) -> Response | None:
        faults = self.faults[request.kind]
        fault = faults.popleft() if faults else Fault()
        response = self._within_limits(request, arguments) if fault.takes_effect else None
        if fault.hold is not None:
            await fault.hold.wait()
        await trio.sleep(fault.delay_seconds)
        if fault.reset:
            return None
        if fault.status is not None:
            return fault.response(fault.status)
        if response is not None and fault.altered:
            response.body = {**response.body, **fault.altered}
        return response

    def _within_limits(self, request: Request, arguments: tuple[str, ...]) -> Response:
        if self._rate_limit is None or request.kind in _NEED_NO_TOKEN:
            return self._answer(request, arguments)
        key = (request.headers.get("authorization", ""), request.kind, *arguments[:1])
        bucket = self._buckets.setdefault(key, Bucket(*self._rate_limit))
        allowed = bucket.take()
        response = self._answer(request, arguments) if allowed else rate_limited(bucket.reset_after)
        response.headers |= bucket.headers(request.kind)
        return response

    def _answer(self, request: Request, arguments: tuple[str, ...]) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bot = self._world.bot_with(token) if scheme == "Bot" else None
        if bot is None and request.kind not in _NEED_NO_TOKEN:
            return Refusal(401, 0, "401: Unauthorized").response
        try:
            body = getattr(self._endpoints, request.kind)(bot, request, *arguments)
        except Refusal as refusal:
            return refusal.response
        except (AttributeError, KeyError, TypeError, ValueError):
            return Refusal(400, 50035, "Invalid Form Body").response
        return Response(204 if body is None else 200, body)
