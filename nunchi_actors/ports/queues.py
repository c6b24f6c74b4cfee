"""What any back end can ask of the turn that calls it: a place in a queue, and a note for `why`."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from contextvars import ContextVar

# Waits for a place in the queue of this name, which lets so many in at once, and holds it.
Admit = Callable[[str, int], AbstractAsyncContextManager[None]]

# Set by the actor that calls the back end, in its own task.
admission: ContextVar[Admit | None] = ContextVar("admission", default=None)
noting: ContextVar[Callable[[str, str], None] | None] = ContextVar("noting", default=None)


def note_for_why(kind: str, detail: str) -> None:
    """Journal a fact about the calling turn, as `Turn.note` does. Outside a turn, do nothing."""
    if note := noting.get():
        note(kind, detail)


@asynccontextmanager
async def model_slot(name: str, max_concurrent: int) -> AsyncIterator[None]:
    """Hold one of the places that all back ends with this `name` share in the runtime.

    Turns that address the agent go first, and agents take turns. The wait does not count towards
    the back end's time-out, only towards the turn's. Outside a turn there is no wait.
    """
    admit = admission.get()
    async with admit(name, max_concurrent) if admit else nullcontext():
        yield
