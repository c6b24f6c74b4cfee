"""What came of one REST call, over all of its attempts."""

from typing import Any

from attrs import frozen

from nunchi_actors.rules.text import shorten, visible

UNKNOWN_CHANNEL = 10003
MISSING_ACCESS = 50001


@frozen(kw_only=True)
class Answer:
    status: int | None = None  # Of the last attempt. None if it got no answer.
    body: Any = None
    doubtful: bool = False  # Whether any attempt may have taken effect.
    error: str = ""  # Why there is no status.

    @property
    def ok(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @property
    def refused(self) -> bool:
        """Whether the same request would get the same answer."""
        return self.status is not None and 300 <= self.status < 500 and self.status != 429

    @property
    def code(self) -> object:
        """Discord's own error code."""
        return self.body.get("code") if isinstance(self.body, dict) else None

    @property
    def problem(self) -> str:
        if self.status is None:
            return visible(self.error)
        if self.ok:
            return "Discord's answer could not be read"
        message = self.body.get("message") if isinstance(self.body, dict) else None
        said = f" ({visible(shorten(str(message), 200))})" if message else ""
        return f"Discord answered {self.status}{said}"
