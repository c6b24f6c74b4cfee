"""An OTP-style supervisor: children start in order, stop in reverse, and restart on a budget."""

import logging
from collections.abc import Awaitable, Sequence
from typing import Literal, Protocol, get_args

import trio
from attrs import Factory, define, frozen

from nunchi_actors.errors import NunchiError, describe
from nunchi_actors.kernel.outside import plain_exceptions, split_failure

logger = logging.getLogger(__name__)

Strategy = Literal["one_for_one", "rest_for_one", "one_for_all"]
State = Literal["running", "starting", "stopped"]


class GaveUp(NunchiError):
    """A supervisor spent its restart budget. Its cause is the last crash."""


class Run(Protocol):
    def __call__(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]: ...


@frozen
class Child:
    """A task to supervise. `run` calls `task_status.started()`, and to return is to crash.

    A shielded child is stopped in its turn, so it is still there for those that stop before it.
    A host, and every ancestor of a host, is unshielded, so that one cancel reaches all turns.
    """

    name: str
    run: Run
    shielded: bool = True


@frozen(kw_only=True)
class Budget:
    """How often children may restart within a period, and how long each restart waits."""

    restarts: int | None = 5  # None is as often as it takes.
    period_seconds: float = 60
    first_delay_seconds: float = 0.05  # Doubles with each restart in the period.
    longest_delay_seconds: float = 60


@frozen(kw_only=True)
class Node:
    """A part of the supervision tree, for display."""

    name: str
    state: State
    restarts: int = 0
    last_error: str | None = None
    children: tuple["Node", ...] = ()


@define
class _Life:
    """One incarnation of a child. It is the child's `task_status` too."""

    scope: trio.CancelScope
    ready: trio.Event = Factory(trio.Event)  # Also set when it ends without having started.
    gone: trio.Event = Factory(trio.Event)

    def started(self, value: None = None) -> None:
        self.ready.set()

    @property
    def state(self) -> State:
        if self.gone.is_set():
            return "stopped"
        return "running" if self.ready.is_set() else "starting"


class Supervisor:
    """Runs children, and restarts one that crashes together with those that its strategy names.

    An exception whose type is `fatal` comes out of `run` as it is, with no restart.
    """

    def __init__(
        self,
        name: str,
        children: Sequence[Child],
        strategy: Strategy = "one_for_one",
        budget: Budget = Budget(),
        fatal: tuple[type[Exception], ...] = (),
    ) -> None:
        if strategy not in get_args(Strategy):
            raise ValueError(
                f"the strategy is one of {', '.join(get_args(Strategy))}, not {strategy!r}"
            )
        self.name = name
        self._children = children
        self._strategy = strategy
        self.budget = budget
        self.fatal = fatal
        self._lives: dict[int, _Life] = {}
        self._crashes: dict[int, BaseException] = {}  # Not yet dealt with.
        self._history: dict[int, tuple[int, str]] = {}  # Restarts, and the last error.
        self._restarted_at: list[float] = []
        self._crashed = trio.lowlevel.ParkingLot()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Supervise until cancelled. It has started once every child has. Raises `GaveUp`."""
        with plain_exceptions():
            async with trio.open_nursery() as nursery:
                try:
                    await self._start_all(nursery)
                    task_status.started()
                    while True:
                        while not self._crashes:
                            await self._crashed.park()
                        await self._start_all(nursery)
                finally:
                    await self._stop(range(len(self._children)))

    def kill(self, name: str) -> None:
        """Stop a running child as if it had crashed."""
        for index, life in self._lives.items():
            if self._children[index].name == name:
                life.scope.cancel()

    def tree(self) -> Node:
        """Return the state of the supervisor and its children."""
        children = tuple(map(self._node, range(len(self._children))))
        is_up = all(child.state == "running" for child in children)
        return Node(
            name=self.name,
            state="running" if is_up else "starting" if self._lives else "stopped",
            restarts=sum(child.restarts for child in children),
            children=children,
        )

    def _node(self, index: int) -> Node:
        life = self._lives.get(index)
        restarts, last_error = self._history.get(index, (0, None))
        return Node(
            name=self._children[index].name,
            state=life.state if life else "stopped",
            restarts=restarts,
            last_error=last_error,
        )

    async def _start_all(self, nursery: trio.Nursery) -> None:
        """Start children one at a time until all are up, whichever of them crash meanwhile."""
        while self._crashes or len(self._lives) < len(self._children):
            if self._crashes:
                await self._recover(min(self._crashes))
                continue
            await trio.lowlevel.checkpoint_if_cancelled()  # Never start into a shutdown.
            index = next(i for i in range(len(self._children)) if i not in self._lives)
            child = self._children[index]
            life = self._lives[index] = _Life(trio.CancelScope(shield=child.shielded))
            nursery.start_soon(self._live, index, life, name=child.name)
            await life.ready.wait()

    async def _live(self, index: int, life: _Life) -> None:
        child = self._children[index]
        try:
            with life.scope:
                await child.run(task_status=life)
            if self._lives.get(index) is life:
                raise NunchiError("it ended without being stopped")
        except BaseException as raised:
            passing, crash = split_failure(raised)
            if crash and self._lives.get(index) is life:
                self._crashes[index] = crash
                self._crashed.unpark_all()
            elif crash:
                logger.error("%s: %s failed as it stopped", self.name, child.name, exc_info=crash)
            if passing:
                raise passing from None
        finally:
            life.ready.set()
            life.gone.set()

    async def _recover(self, index: int) -> None:
        crash, name, budget = self._crashes[index], self._children[index].name, self.budget
        if isinstance(crash, self.fatal):
            raise crash
        now = trio.current_time()
        recent = [at for at in self._restarted_at if now - at < budget.period_seconds]
        if budget.restarts is not None and len(recent) >= budget.restarts:
            raise GaveUp(f"{self.name}: {name} keeps failing: {describe(crash)}") from crash
        self._restarted_at = [*recent, now]
        self._history[index] = (self._history.get(index, (0,))[0] + 1, describe(crash))
        trace = None if isinstance(crash, NunchiError) else crash
        logger.error("%s: %s restarts after %s", self.name, name, describe(crash), exc_info=trace)
        everyone = range(len(self._children))
        groups = {"one_for_one": [index], "rest_for_one": everyone[index:], "one_for_all": everyone}
        await self._stop(groups[self._strategy])
        delay = budget.first_delay_seconds * 2 ** min(len(recent), 32)
        await trio.sleep(min(delay, budget.longest_delay_seconds))

    async def _stop(self, indices: Sequence[int]) -> None:
        """Stop these children in reverse. Every unshielded one is cancelled before any wait."""
        stopping = [(i, self._lives.pop(i)) for i in reversed(indices) if i in self._lives]
        for index, life in stopping:
            self._crashes.pop(index, None)
            if not self._children[index].shielded:
                life.scope.cancel()
        with trio.CancelScope(shield=True):  # Bounded, since every shield below is bounded.
            for _, life in stopping:
                life.scope.cancel()
                await life.gone.wait()
