"""The tree of one live room: five actors under one supervisor."""

import logging
from collections.abc import Awaitable, Callable

import trio

from nunchi_actors.actors.attention import Attention
from nunchi_actors.actors.executor import Executor
from nunchi_actors.actors.host import Host, Mailboxes
from nunchi_actors.actors.messages import STOPPED, Stopped
from nunchi_actors.actors.observation import Observation
from nunchi_actors.actors.participant import Participant
from nunchi_actors.actors.seat import Seat
from nunchi_actors.contract import Place
from nunchi_actors.errors import describe
from nunchi_actors.kernel import Mailbox, Work
from nunchi_actors.ports import Agent, Outlet
from nunchi_actors.supervisors.supervisor import Child, Supervisor

logger = logging.getLogger(__name__)

QUEUED_EVENTS = 1024

Key = tuple[str, str, str]


def key_of(agent: Agent, place: Place) -> Key:
    return agent.id, place.id, place.continuity_scope_id


class RoomTree:
    def __init__(self, seat: Seat, outlet: Outlet, on_idle: Callable[["RoomTree"], None]) -> None:
        self.seat = seat
        self.key = key_of(seat.agent, seat.place)
        self.work = Work(lambda: on_idle(self))
        self.scope = trio.CancelScope()
        self.stopped = trio.Event()
        self.boxes = Mailboxes(
            Mailbox("observation", capacity=QUEUED_EVENTS),
            Mailbox("executor"),
            Mailbox("attention"),
            Mailbox("participant"),
            Mailbox("host", capacity=QUEUED_EVENTS),
        )
        self._outlet = outlet
        # Each restart builds a new actor, so no state survives a crash but the journal's.
        self.supervisor = Supervisor(
            f"{seat.agent.id} in {seat.place.id}",
            (
                Child("observation", self._observation),
                Child("executor", self._executor),
                Child("attention", self._attention),
                Child("participant", self._participant),
                Child("host", self._host, shielded=False),
            ),
            "rest_for_one",
        )

    def cancel(self, *, gap: str | None = None) -> None:
        """The scopes stop the work. The note only tells observation that it is no longer news."""
        self.work.cancel(STOPPED if gap is None else f"events may have been missed: {gap}")
        inbox = self.boxes.observation
        last = inbox.last_note
        if not (isinstance(last, Stopped) and (gap is None or last.gap is not None)):
            inbox.tell(Stopped(gap))

    async def finish(self) -> None:
        """After the supervisor has stopped: store what is still queued, and fail every waiter."""
        boxes = self.boxes
        try:
            if boxes.observation.last_note is not None:
                with trio.CancelScope(shield=True):  # Every wait for the journal is bounded.
                    await Observation(self.seat, boxes.observation, boxes.host, self.work).salvage()
        except Exception as error:
            logger.error("%s: queued events were lost: %s", self.supervisor.name, describe(error))
            self.seat.log.audit("gap", f"queued events could not be stored: {describe(error)}")
        finally:
            for box in (boxes.observation, boxes.executor, boxes.attention, boxes.participant):
                box.close()
            boxes.host.close()
            self.work.release_all()
            self.stopped.set()

    def _observation(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]:
        actor = Observation(self.seat, self.boxes.observation, self.boxes.host, self.work)
        return actor.run(task_status=task_status)

    def _executor(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]:
        actor = Executor(self.seat, self.boxes.executor, self._outlet, self.boxes.observation)
        return actor.run(task_status=task_status)

    def _attention(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]:
        return Attention(self.seat, self.boxes.attention).run(task_status=task_status)

    def _participant(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]:
        actor = Participant(self.seat, self.boxes.participant, self._outlet.media_hosts)
        return actor.run(task_status=task_status)

    def _host(self, *, task_status: trio.TaskStatus[None]) -> Awaitable[None]:
        outlet = self._outlet
        typing = None if type(outlet).typing is Outlet.typing else outlet.typing
        actor = Host(self.seat, self.boxes, self.work, typing, outlet.ask_approvers)
        return actor.run(task_status=task_status)
