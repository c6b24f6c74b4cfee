"""Turning a provider's error response into an error that the operator can act on."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from attrs import field, frozen

from nunchi_actors.errors import BackendError
from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import shorten, visible

MAX_RETRY_AFTER_SECONDS = 3600.0

_BILLING = re.compile(
    "insufficient.(quota|credit|balance|funds)|credit balance|billing.(error|hard)|usage limit",
    re.IGNORECASE,
)
# Compatible servers refuse a parameter with any of these.
_PARAMETER_STATUSES = (400, 404, 415, 422, 500, 501)


@frozen
class Refusal:
    """An error response, as its status and the server's own words."""

    status: int
    message: str  # What the server said, without the key.
    labels: str = ""  # Its machine-readable type, code and parameter.
    headers: Mapping[str, str] = field(factory=dict)

    @classmethod
    def read(cls, status: int, text: str, headers: Mapping[str, str]) -> "Refusal":
        """Read a response body in any of the shapes that servers give an error."""
        try:
            error = json.loads(text)
        except (ValueError, RecursionError):
            return cls(status, text, headers=headers)
        if isinstance(error, list) and error:
            error = error[0]
        if isinstance(error, dict):
            error = error.get("error") or error
        if not isinstance(error, dict):
            return cls(status, str(error), headers=headers)
        # Gateways report an upstream failure inside a 200.
        if status == 200 and type(code := error.get("code")) is int:
            status = code
        labels = " ".join(str(error[key]) for key in ("type", "code", "param") if error.get(key))
        return cls(status, _message_of(error), labels, headers)

    def names(self, pattern: str) -> bool:
        """Whether this refuses a part of the request that the pattern describes."""
        found = re.search(pattern, f"{self.labels} {self.message}", re.IGNORECASE)
        return self.status in _PARAMETER_STATUSES and found is not None

    def error(self, server: str) -> BackendError:
        """Return the error to raise, with a code for the kind of refusal."""
        said = shorten(visible(" ".join(strip_reasoning(self.message).split())), 400)
        detail = f"{server} answered HTTP {self.status}" + (f": {said}" if said else "")
        named_wait = _retry_after(self.headers)
        if self.status == 402 or _BILLING.search(f"{self.labels} {self.message}"):
            code = "billing"
        elif self.status == 429 or "rate_limit" in self.labels:
            code = "rate-limited"
        elif self.status in (401, 403):
            code = "unauthorized"
        elif self.status == 529:
            code = "overloaded"
        else:
            return BackendError("provider-error", detail, retry_after_seconds=named_wait)
        return BackendError(code, detail, retry_after_seconds=named_wait or 0)


def _message_of(error: dict[str, Any]) -> str:
    message = error.get("message") or error.get("detail") or ""
    if isinstance(message, list):  # A validation report. Its `input` would repeat the request.
        problems = (item for item in message if isinstance(item, dict))
        return "; ".join(f"{item.get('loc')}: {item.get('msg')}" for item in problems)
    return str(message)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    seconds = math.nan
    with suppress(KeyError, ValueError, OverflowError):
        seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    for name, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[name]) * unit
    return None if math.isnan(seconds) else min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
