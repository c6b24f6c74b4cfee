"""All that the actors say to each other. Notes are told; calls are asked and name their reply."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any

from attrs import frozen

from nunchi_actors.actors.continuation import Continuation
from nunchi_actors.contract import Challenge, Decision, Direction, Wake
from nunchi_actors.errors import BackendError
from nunchi_actors.journal import TurnLog
from nunchi_actors.kernel import Call, Ticket
from nunchi_actors.ports import (
    Action,
    Approval,
    Attachment,
    Post,
    Propose,
    Ruling,
    Staged,
    TurnServices,
)
from nunchi_actors.rules.entries import Entry
from nunchi_actors.rules.guard import Case
from nunchi_actors.rules.packing import Packet
from nunchi_actors.rules.snapshot import View

# Why a scope was cancelled, for the record.
STOPPED = "stopped before the commit point"
DELETED = "a message that the turn depended on was deleted"

# Notes to observation.


@frozen
class Observed:
    entry: Entry
    document: str
    ticket: Ticket
    is_news: bool


@frozen
class Edited(Observed):
    pass


@frozen
class Deleted:
    event_id: str
    ticket: Ticket


@frozen
class Posted:
    """The agent's own post. A `stand_in` has an id of ours, until the platform's echo arrives."""

    entry: Entry
    document: str
    stand_in: bool
    sent_after: float


@frozen
class Stopped:
    """All that came before is context now. With a `gap`, events may also have been missed."""

    gap: str | None = None


@frozen
class Dropped:
    """The queue was full, so an event is missing here."""


ObservationNote = Observed | Deleted | Posted | Stopped | Dropped

# Calls to observation.


@frozen
class Revisit:
    """A look that no new event calls for: after a `wait`, or to report an approved action."""

    trigger_event_id: str
    origin: Entry | None = None  # Of an approved action. It may have left the window by now.
    waited_on: tuple[int, int] | None = None  # The positions since and through which it looked.
    result: Mapping[str, Any] | None = None


@frozen
class Open(Call[View | None]):
    """Begin a turn on the news after position `seen`, if any. A new host knows no position."""

    log: TurnLog
    seen: int | None
    revisit: Revisit | None


@frozen
class Refresh(Call[View]):
    """The room as it is now. On a second look, what is new is what came after `view`."""

    view: View
    keep: tuple[str, ...]  # What the agent must not lose sight of, most important first.
    second_look: bool = False


@frozen
class Expand(Call[Packet]):
    anchor_event_id: str
    direction: Direction
    max_events: int
    shown: Collection[str]


@frozen
class Review:
    has_news: bool
    cited: Mapping[str, Entry | None]  # None for one that has been deleted.


@frozen
class Recheck(Call[Review]):
    """What has changed since the agent looked?"""

    view: View
    cited_ids: tuple[str, ...]


# Notes to the host.


@frozen
class Anchor:
    """A reason to look, and the scope that the look will run in."""

    ticket: Ticket
    position: int = 0
    mention: int = 0  # The position of the last event that addressed the agent.
    revisit: Revisit | None = None

    @property
    def has_waited(self) -> bool:
        return bool(self.revisit and self.revisit.waited_on)

    @property
    def result(self) -> Mapping[str, Any] | None:
        return self.revisit.result if self.revisit else None


@frozen
class Retraction:
    """A message is gone, so a session that was shown it must end."""

    ticket: Ticket


HostNote = Anchor | Retraction

# Calls to attention and to the participant.


@frozen
class Attended:
    decision: Decision
    failure: BackendError | None = None


@frozen
class Judge(Call[Attended]):
    log: TurnLog
    view: View
    facts: Mapping[str, Any]
    bypass: bool
    refusal: BackendError | None  # While this stands, the provider is not asked again.


@frozen(kw_only=True)
class Compose(Call[Action | BackendError | None]):
    log: TurnLog
    wake: Wake
    view: View
    facts: Mapping[str, Any]
    draft: Action | None
    result: Mapping[str, Any] | None
    services: TurnServices
    continuation: Continuation
    held: ExitStack


@frozen
class ReviewSession(Call[None]):
    pass


# Calls to the executor. It writes their outcome itself: a cancelled turn never sees a reply.


@frozen
class AwaitOutlet(Call[bool]):
    """Wait until the transport can send. If it fails instead, `Perform` will find out why."""


@frozen
class Perform(Call[None]):
    log: TurnLog
    continuation: Continuation
    action: Post | None  # Silence crosses the commit point too, if it has a session to pin.
    is_outlet_ready: bool = False


@frozen(kw_only=True)
class Waiting:
    approval: Approval
    case: Case
    challenge: Challenge
    checked_at: float
    staged: Staged


# Cancels the turn if one of these events has been deleted, or once it is.
DependOn = Callable[[tuple[str, ...]], Awaitable[None]]


@frozen(kw_only=True)
class Authorize(Call[Waiting | None]):
    log: TurnLog
    continuation: Continuation
    proposal: Propose
    origin: Entry
    attachments: Mapping[str, tuple[Attachment, ...]]
    held: ExitStack
    may_wait: bool
    depend_on: DependOn


@frozen
class Complete(Call[Ruling | None]):
    """An approver has said yes. The reply is set if that answer did not count."""

    log: TurnLog
    waiting: Waiting
    approver_id: str
