"""What any back end can ask of the turn that calls it: a place in a queue, a note, and a bill."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

from .backends import Model, Usage

T = TypeVar("T")
R = TypeVar("R")

# Waits for a place in the queue of this name, which lets so many in at once, and holds it.
Admit = Callable[[str, int], AbstractAsyncContextManager[None]]

# Set by the actor that calls the back end, in its own task.
admission: ContextVar[Admit | None] = ContextVar("admission", default=None)
noting: ContextVar[Callable[[str, str], None] | None] = ContextVar("noting", default=None)
spending: ContextVar[Callable[[Usage], None] | None] = ContextVar("spending", default=None)
# Told of a model as it is asked (False), and when it has answered (True).
asking: ContextVar[Callable[[Model, bool], None] | None] = ContextVar("asking", default=None)


def note_for_why(kind: str, detail: str) -> None:
    """Journal a fact about the calling turn, as `Turn.note` does. Outside a turn, do nothing."""
    if note := noting.get():
        note(kind, detail)


def report_usage(usage: Usage) -> None:
    """Count tokens that no `Judgment` or `BackendError` will carry to the calling turn."""
    if spend := spending.get():
        spend(usage)


async def ask_as(model: Model, backend: Callable[[T], Awaitable[R]], request: T) -> R:
    """Call a back end. The turn's tokens count as this model's until another is asked."""
    tell = asking.get() or (lambda model, has_answered: None)
    tell(model, False)
    answer = await backend(request)
    tell(model, True)
    return answer


@asynccontextmanager
async def model_slot(name: str, max_concurrent: int) -> AsyncIterator[None]:
    """Hold one of the places that all back ends with this `name` share in the runtime.

    Turns that address the agent go first, and agents take turns. The wait does not count towards
    the back end's time-out, only towards the turn's. Outside a turn there is no wait.
    """
    admit = admission.get()
    async with admit(name, max_concurrent) if admit else nullcontext():
        yield
