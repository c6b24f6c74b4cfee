"""The seam between the shared logic and one program."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Protocol

from attrs import frozen

from nunchi_actors.errors import BackendError
from nunchi_actors.models.extraction import Answer
from nunchi_actors.models.prompts import user_message
from nunchi_actors.models.refusals import Refusal
from nunchi_actors.ports import File, Usage
from nunchi_actors.processes.sandbox import Ledger

from .confinement import Confinement

Credential = Literal["authenticated", "logged-out", "absent", "unknown"]
Spend = Callable[[Usage], None]

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
RETRIES = 2  # The programs' own defaults would spend minutes on a refused key.

# The programs act on these wherever they stand in a prompt: `@/path` and `$skill`.
_SIGILS = re.compile("[@$]")


class Schema(Protocol):
    def __call__(self, *, strict: bool) -> Mapping[str, Any]: ...


@frozen(kw_only=True)
class Question:
    system: str
    data: Mapping[str, Any]
    schema: Schema
    images: tuple[File, ...] = ()
    session_id: str | None = None  # The session to create. With None, nothing is stored.
    parent_id: str | None = None  # The session that it continues, which must stay as it is.
    ledger: Ledger | None = None  # For the proxy's verdicts, if the program is confined.

    def prompt(self) -> str:
        """The data as JSON. It starts with `{`, so it is no command, and it names no file."""
        return _SIGILS.sub(lambda found: f"\\u{ord(found[0]):04x}", user_message(self.data))


class SessionLost(BackendError):
    """The parent session can never be continued. The detail completes "a new session, because"."""

    def __init__(self, reason: str) -> None:
        super().__init__("session-lost", reason)


class Sessions(Protocol):
    """One agent's sessions on disk. Each stands alone, so that any one can be removed."""

    def new_id(self) -> str: ...
    def files(self, session_id: str) -> list[Path]: ...
    def discard(self, session_id: str) -> None: ...
    def keep_only(self, session_ids: Collection[str]) -> None: ...


class Driver(Protocol):
    @property
    def confinement(self) -> Confinement: ...

    @property
    def sessions(self) -> Sessions: ...

    def model_choice(self) -> Mapping[str, str | None]:
        """All that selects the model. A session does not outlive a change in it."""

    def offers_tools(self) -> bool:
        """Whether the command line leaves the model any tool besides its answer."""

    async def ask(self, question: Question, spend: Spend) -> Answer:
        """Raises `BackendError`, `SessionLost`, or `Malformed` to earn a corrective retry."""

    async def credential(self) -> Credential:
        """Raises `BackendError` if the program cannot say."""


def provider_error(confinement: Confinement, status: int | None, message: str) -> BackendError:
    """What the provider's refusal means. Trouble with the account makes the agent back off."""
    said = confinement.quoted(message)
    error = Refusal(status or 0, said).error(confinement.product.title)
    code, detail = error.code, f"{confinement.product.title}: {said}"
    if code == "unauthorized":
        detail = f"{detail}; {confinement.login_remedy()}"
    elif code == "provider-error" and status in (400, 413):
        code = "request-refused"
    return BackendError(code, detail, retry_after_seconds=error.retry_after_seconds)
