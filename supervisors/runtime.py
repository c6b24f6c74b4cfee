"""The root of the tree. The journal outlives the services, and the services outlive the rooms."""

from collections.abc import Callable

import trio

from nunchi_actors.errors import (
    BackendError,
    ConfigError,
    RoomUnavailable,
    TransportError,
)
from nunchi_actors.journal import Journal
from nunchi_actors.supervisors.rooms import Rooms
from nunchi_actors.supervisors.supervisor import Budget, Child, Node, Run, Supervisor

_SERVICE_BUDGET = Budget(restarts=5, period_seconds=300, first_delay_seconds=1)
_FATAL = (TransportError, ConfigError, BackendError)  # A restart would only repeat them.


class Services:
    """Transports and back ends' long-lived parts, each under a supervisor of its own."""

    def __init__(self, escalate: Callable[[Exception], None]) -> None:
        self._escalate = escalate
        self._supervisors: list[Supervisor] = []
        self._nursery: trio.Nursery | None = None

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._nursery:
            try:
                task_status.started()
                await trio.sleep_forever()
            finally:
                self._nursery = None

    async def start(self, name: str, run: Run) -> None:
        """Returns once it has started, or raises why it could not."""
        if self._nursery is None:
            raise RoomUnavailable("the runtime has stopped")
        supervisor = Supervisor(name, [Child(name, run)], budget=_SERVICE_BUDGET, fatal=_FATAL)
        status = _Start()
        self._supervisors.append(supervisor)
        self._nursery.start_soon(self._supervise, supervisor, status, name=name)
        await status.known.wait()
        if status.failure:
            raise status.failure

    def nodes(self) -> tuple[Node, ...]:
        return tuple(supervisor.tree().children[0] for supervisor in self._supervisors)

    async def _supervise(self, supervisor: Supervisor, status: "_Start") -> None:
        """A failure must not cancel the other services, which may be under a committed send."""
        try:
            await supervisor.run(task_status=status)
        except Exception as error:
            if status.known.is_set():
                self._escalate(error)
            status.failure = error
        finally:
            self._supervisors.remove(supervisor)
            if not status.known.is_set():
                status.failure = status.failure or RoomUnavailable("the runtime has stopped")
                status.known.set()


class _Start:
    def __init__(self) -> None:
        self.known = trio.Event()
        self.failure: Exception | None = None

    def started(self, value: None = None) -> None:
        self.known.set()


def runtime_tree(journal: Journal, retention: Run, services: Services, rooms: Rooms) -> Supervisor:
    children = (
        Child("journal", journal.serve),
        Child("retention", retention),
        Child("services", services.run),
        Child("rooms", rooms.run, shielded=False),
    )
    return Supervisor("runtime", children, budget=Budget(restarts=0))
