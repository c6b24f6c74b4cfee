"""What attention and participant back ends receive and return.

A back end is an async function, or an object with an async `__call__`. Whatever it raises
becomes a recorded value; raise `BackendError` to choose the code.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Literal, Protocol, runtime_checkable

import trio
from attrs import asdict, field, frozen

from nunchi_actors.contract import (
    Advice,
    AttentionRequest,
    Classifier,
    Confidences,
    Direction,
    Disposition,
    Event,
    Message,
    Page,
    Snapshot,
    Wake,
    author_of,
)

from .actions import Action, action_document
from .deliveries import Attachment, File
from .lookups import Hit, Note, Tool, ToolResult
from .validators import not_negative

MAX_EXPANSIONS = 3
MAX_LOOK_UPS = 8  # Searches and tool calls together, in one turn.


@frozen
class Usage:
    """Tokens spent. `input_tokens` includes those that the provider read from its cache."""

    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )


@frozen(kw_only=True)
class Price:
    """US dollars for a million tokens. Calling it returns what a `Usage` costs."""

    input: float = field(validator=not_negative)
    output: float = field(validator=not_negative)

    def __call__(self, usage: Usage) -> float:
        return (usage.input_tokens * self.input + usage.output_tokens * self.output) / 1e6


FREE = Price(input=0, output=0)


@frozen
class Model:
    """The name that a back end's tokens are recorded under, and their price, if it is known.

    A back end names its model in the attribute `billed_as`.
    """

    name: str
    price: Callable[[Usage], float] | None = None


def unpriced_problems(models: Iterable[Model]) -> list[str]:
    """Return, for each of these models that has no price, why it cannot be given a budget."""
    return [
        f"the price of {name} is not known, so no budget can hold it; set its `price`,"
        " as { input = 3.0, output = 15.0 } in US dollars for a million tokens"
        for name in dict.fromkeys(model.name for model in models if model.price is None)
    ]


@frozen(kw_only=True)
class Judgment:
    """Attention's answer. Under an active margin, SUPPRESS needs one of the two confidences."""

    disposition: Disposition
    confidence: float | None = None
    reasons: Sequence[str] = ()
    evidence_event_ids: Sequence[str] = ()
    advice: Sequence[Advice] = ()
    legacy_verdict_confidences: Confidences | None = None
    classifier: Classifier | None = None  # Who judged, for the receipt.
    usage: Usage = Usage()


@frozen
class Session:
    """A back end's stored conversation with one room."""

    id: str
    fingerprint: str  # The back end's own digest of what would invalidate it: profile, model.
    shown_event_ids: frozenset[str]


@frozen(kw_only=True)
class Trigger:
    """The event that set off a turn or a judgment, with the same fields for every kind."""

    id: str
    kind: Literal["message", "reaction", "membership"]
    text: str  # Empty unless it is a message.
    author_id: str  # For a join or a leave, whoever caused it, or else its subject.
    author_name: str  # The display name, or else the id.
    event: Event

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Trigger":
        """Return the trigger of a `Wake` or of an `AttentionRequest`."""
        event = {event.id: event for event in snapshot.events}[snapshot.trigger_event_id]
        author_id = author_of(event)
        author = snapshot.actors.get(author_id)
        return cls(
            id=event.id,
            kind=event.type,
            text=event.text if isinstance(event, Message) else "",
            author_id=author_id,
            author_name=(author and author.display_name) or author_id,
            event=event,
        )


class TurnServices(Protocol):
    """The host's side of a `Turn`."""

    async def expand(
        self, direction: Direction, anchor_event_id: str | None, max_events: int | None
    ) -> Page: ...
    async def search(self, query: str) -> Sequence[Hit]: ...
    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult: ...
    def spend(self, usage: Usage) -> None: ...
    def fork(self, session_id: str, fingerprint: str, *, resumed: bool) -> None: ...
    def note(self, kind: str, detail: str) -> None: ...


@frozen(kw_only=True)
class Turn:
    """One look at the room. Its methods work only until the participant returns."""

    wake: Wake
    instructions: str
    services: TurnServices = field(repr=False)
    new_event_ids: tuple[str, ...] = ()
    facts: Mapping[str, Any] = field(factory=dict)
    # Set on a second look: what the agent was about to do when `new_event_ids` came or changed.
    draft: Action | None = None
    # What may be proposed: {"name", "description", "resource_kind", "operation"} for each.
    capabilities: tuple[Mapping[str, Any], ...] = ()
    # Set on the turn that reports on a proposal: {"capability", "resource", "status", ...}.
    result: Mapping[str, Any] | None = None
    attachments: Mapping[str, tuple[Attachment, ...]] = field(factory=dict)  # By event id.
    files: tuple[File, ...] = ()
    session: Session | None = None  # Only for a back end that is a `SessionStore`.
    can_search: bool = False  # Whether the agent has documents or a memory.
    can_remember: bool = False
    recalled: tuple[Hit, ...] = ()  # Passages and past messages that bear on the new ones.
    notes: tuple[Note, ...] = ()  # What the agent chose to remember, oldest first.
    tools: tuple[Tool, ...] = ()  # For `call`. A tool that acts is among `capabilities`.
    # Set on a turn that a follow-up or a schedule asked for: {"note", "due_at", "late_seconds"}.
    follow_up: Mapping[str, Any] | None = None
    # Set, with `draft`, if what the draft asked to keep cannot be kept: the reason.
    refused: str | None = None
    timezone: str | None = None  # An IANA name. None is the machine's.

    @property
    def trigger(self) -> Trigger:
        """What set off this turn. It may be a reaction or a join, with a question before it."""
        return Trigger.of(self.wake)

    @property
    def new_messages(self) -> tuple[Message, ...]:
        """The messages of others that are new since the last turn, oldest first."""
        new_ids = {*self.new_event_ids, self.wake.trigger_event_id}
        messages = (e for e in self.wake.events if isinstance(e, Message) and e.id in new_ids)
        return tuple(m for m in messages if m.author_id != self.wake.self.actor_id)

    async def expand(
        self,
        direction: Direction = "before",
        anchor_event_id: str | None = None,
        max_events: int | None = None,
    ) -> Page:
        """Return retained events that this turn has not shown yet, near the anchor (the trigger).

        Raises `TurnError` on a fourth call, or for an anchor that was not shown.
        """
        return await self.services.expand(direction, anchor_event_id, max_events)

    async def search(self, query: str) -> Sequence[Hit]:
        """Search the agent's documents and the history that this room may see.

        Raises `TurnError` past `MAX_LOOK_UPS`, and if the search fails.
        """
        return await self.services.search(query)

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Call one of `tools`. Its failure is a result. Raises `TurnError` past `MAX_LOOK_UPS`."""
        return await self.services.call(tool, arguments)

    def spend(self, usage: Usage) -> None:
        """Count tokens as soon as they are spent, so that a failed turn shows them too."""
        self.services.spend(usage)

    def fork(self, session_id: str, fingerprint: str, *, resumed: bool) -> None:
        """Announce a session before creating it. `resumed` says that it continues `session`.

        The last one announced becomes the room's session if the turn passes the commit point.
        The host discards every other, and the old session once the new one is pinned.
        """
        self.services.fork(session_id, fingerprint, resumed=resumed)

    def note(self, kind: str, detail: str) -> None:
        """Journal a fact about this turn for `why` to show. A turn keeps its first 256."""
        self.services.note(kind, detail)

    def beside(self) -> dict[str, Any]:
        """Return all that travels beside the wake as JSON data, without images or empty keys."""
        beside = {
            "new_event_ids": list(self.new_event_ids),
            "facts": dict(self.facts),
            "draft": self.draft and action_document(self.draft),
            "capabilities": [dict(capability) for capability in self.capabilities],
            "result": self.result and dict(self.result),
            "recalled": [hit.row() for hit in self.recalled],
            "notes": [asdict(note) for note in self.notes],
            "tools": [asdict(tool) for tool in self.tools],
            "follow_up": self.follow_up and dict(self.follow_up),
            "refused": self.refused,
            "attachments": {
                event_id: [attachment.described() for attachment in attachments]
                for event_id, attachments in self.attachments.items()
            },
            "files": [
                {"event_id": f.event_id, "name": f.name, "text": f.data.decode(errors="replace")}
                for f in self.files
                if not f.is_image
            ],
        }
        return {key: value for key, value in beside.items() if value}


Attention = Callable[[AttentionRequest], Awaitable[Judgment]]
Participant = Callable[[Turn], Awaitable[Action | None]]
# Fetches what it can of these attachments, from these media hosts. The look holds the stack.
AttachmentReader = Callable[
    [Mapping[str, tuple[Attachment, ...]], frozenset[str], ExitStack], Awaitable[tuple[File, ...]]
]


@runtime_checkable
class Service(Protocol):
    """A back end that owns something long-lived, such as a connection pool or a worker.

    The runtime starts `serve` when the agent first joins, waits for `task_status.started()`,
    restarts it if it crashes, and cancels it after the rooms have stopped.
    """

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None: ...


@runtime_checkable
class SessionStore(Protocol):
    """A participant that keeps sessions. The host decides which of them live; see `Turn.fork`."""

    def discard(self, session_id: str) -> None:
        """Remove every trace of a session, which may never have been created."""

    def keep_only(self, session_ids: Collection[str]) -> None:
        """Remove all other sessions of this agent. Called once, before its first turn."""
