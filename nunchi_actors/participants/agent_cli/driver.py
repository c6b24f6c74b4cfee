"""The seam between the shared logic and one program."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, Protocol

from nunchi_actors.errors import BackendError
from nunchi_actors.models.dialogue import Spend
from nunchi_actors.models.extraction import Answer
from nunchi_actors.models.refusals import Refusal

from .program import AgentProgram
from .questions import Question

Credential = Literal["authenticated", "logged-out", "absent", "unknown"]

RETRIES = 2  # The programs' own defaults would spend minutes on a refused key.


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
    def program(self) -> AgentProgram: ...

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


def provider_error(program: AgentProgram, status: int | None, message: str) -> BackendError:
    """What the provider's refusal means. Trouble with the account makes the agent back off."""
    said = program.quoted(message)
    error = Refusal(status or 0, said).error(program.product.title)
    code, detail = error.code, f"{program.product.title}: {said}"
    if code == "unauthorized":
        detail = f"{detail}; {program.login_remedy()}"
    elif code == "provider-error" and status in (400, 413):
        code = "request-refused"
    return BackendError(code, detail, retry_after_seconds=error.retry_after_seconds)
