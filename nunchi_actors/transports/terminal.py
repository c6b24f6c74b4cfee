"""The `terminal` transport: one room, with plain lines in and readable lines out."""

import logging
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import trio
from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.contract import Actor, Membership, MembershipScope, Message, actor_ids
from nunchi_actors.ports import Agent, Delivery, Effect, Outlet, React, Setup, Venue
from nunchi_actors.ports.validators import name
from nunchi_actors.rules.text import shorten, storable, visible

from .lines import DEFAULT_ROOM, BadLine, Hub, Incoming, LineSeat, Observe, Stop
from .lines.hub import display_name
from .stdio import StdioTransport

logger = logging.getLogger(__name__)

USAGE = 'Type a message; "sam: hello" speaks as sam, /stop cancels a turn, and Ctrl-D leaves'

MAX_PEOPLE = 100
THINKING_DELAY_SECONDS = 0.2  # A quicker answer needs no sign.
# After this many events without the user, a snapshot may no longer show that they are here.
REMEMBERED_EVENTS = 12

_COMMAND = re.compile(r"/[A-Za-z?]{1,16}")
_SPEAKER = re.compile(r"([^\W\d][\w.-]{0,31}):\s+(.+)", re.DOTALL)


class TerminalTransport(StdioTransport):
    """Lets one person chat with the agents, and speak for others too."""

    name = "terminal"

    def __init__(
        self,
        agents: Sequence[Agent],
        *,
        user: str = "user",
        room: str = DEFAULT_ROOM,
        colour: bool = False,
        moves_cursor: bool = False,
        source: int = 0,
        sink: int = 1,
    ) -> None:
        seats = [LineSeat(agent) for agent in agents]
        super().__init__(seats, source=source, sink=sink)
        self._names = {agent.id: display_name(agent) for agent in agents}
        self._taken = {
            taken.casefold()
            for seat in seats
            for taken in (seat.actor_id, seat.agent.id, *seat.agent.names)
        }
        # An agent skips its own events, so it would never answer a namesake.
        self._user = f"{user} (person)" if user.casefold() in self._taken else user
        self._people = deque([self._user])  # The user, and then the latest other speakers.
        self._events_since_user: int | None = None
        self._room = room
        self._colour = colour
        self._moves_cursor = moves_cursor
        self._is_watched = os.isatty(sink)

    def parse(self, text: str) -> Incoming:
        if text == "/stop":
            return Stop(self._room)
        if _COMMAND.fullmatch(text):
            raise BadLine(f"{text} is not a command. {USAGE}")
        author = self._user
        # "Vigil: hello" addresses Vigil, as it would in any chat.
        if (spoken := _SPEAKER.fullmatch(text)) and spoken[1].casefold() not in self._taken:
            author, text = self._speaker(spoken[1]), spoken[2]
        mentioned = tuple(each for each in self._hub.mentioned_in(text) if each != author)
        message = Message(
            id=self._hub.new_id(),
            author_id=author,
            text=text,
            mentioned_actor_ids=mentioned,
        )
        people = (each for each in (author, *mentioned) if each in self._people)
        return Observe(self._room, message, {each: _person(each) for each in people})

    def render(self, effect: Effect) -> str:
        speaker = visible(self._names[effect.agent_id])
        if self._colour:
            speaker = f"\x1b[1;36m{speaker}\x1b[0m"
        action = effect.action
        if isinstance(action, React):
            verb = "reacts with" if action.operation == "add" else "takes back"
            return f"* {speaker} {verb} {visible(action.reaction)}"
        # Indented, so that no line of a post can pass for another speaker's.
        text = visible(action.text.replace("\r\n", "\n"), keep="\n\t").replace("\n", "\n    ")
        return f"{speaker}: {text}"

    async def send(self, effect: Effect) -> Delivery:
        self._count_event()
        return await super().send(effect)

    def _make_hub(self, venue: Venue) -> Hub:
        def outlet_of(agent: Agent) -> Outlet:
            think = partial(self._show_thinking, display_name(agent))
            return _ThinkingOutlet(self, think) if self._is_watched else self

        return Hub(self.name, self._seats, venue, outlet_of, self._people)

    def _speaker(self, name: str) -> str:
        """Return the actor id for a name in any case, and remember a new one."""
        if known := next((each for each in self._people if each.casefold() == name.casefold()), ""):
            return known
        # It may have been a pasted "error: ...".
        logger.info("speaking as %s, because the line starts with that name", name)
        self._people.append(name)
        if len(self._people) > MAX_PEOPLE:
            del self._people[1]
        return name

    async def _deliver(self, where: str, incoming: Incoming) -> None:
        if isinstance(incoming, Observe) and isinstance(message := incoming.event, Message):
            if self._user in actor_ids(message):
                self._events_since_user = 0
            elif self._needs_introduction(message.text):
                self._events_since_user = 0
                await super()._deliver(where, self._introduction())
            self._count_event()
        await super()._deliver(where, incoming)

    def _count_event(self) -> None:
        if self._events_since_user is not None:
            self._events_since_user += 1

    def _needs_introduction(self, text: str) -> bool:
        """Whether the room has yet to hear of the user, or may have forgotten who is named here."""
        if self._events_since_user is None:
            return True
        is_named = self._user.casefold() in text.casefold()
        return is_named and self._events_since_user > REMEMBERED_EVENTS

    def _introduction(self) -> Observe:
        """Return the user's joining, because a room knows only those whom its events refer to."""
        joined = Membership(
            id=self._hub.new_id(),
            scope=MembershipScope(kind="room", id=self._room),
            subject_actor_id=self._user,
            change="join",
        )
        return Observe(self._room, joined, {self._user: _person(self._user)}, context_only=True)

    async def _show_thinking(self, name: str) -> None:
        """Show a whole line, and never erase it: the log or the user may have written since."""
        await trio.sleep(THINKING_DELAY_SECONDS)
        sign = f"* {shorten(visible(name), 20)} is thinking"
        sign = f"\x1b[2m{sign}\x1b[0m" if self._colour else sign
        await self._writer.show(above_input(sign) if self._moves_cursor else f"{sign}\n")


def above_input(line: str, rows: int = 1) -> str:
    """Return the codes that put a line, `rows` high, above the one that the user is typing.

    They scroll if need be, insert the rows, and put the cursor back. Write them in one call.
    """
    make_room = "\x1bD" * rows + f"\x1b[{rows}A"
    return f"{make_room}\x1b7\x1b[{rows}L\r{line}\x1b8\x1b[{rows}B"


def _person(name: str) -> Actor:
    return Actor(display_name=name, kind="human")


class _ThinkingOutlet(Outlet):
    """Sends through the terminal, and shows which of its agents is thinking."""

    def __init__(self, terminal: Outlet, show_thinking: Callable[[], Awaitable[None]]) -> None:
        self._terminal = terminal
        self._show_thinking = show_thinking

    async def ready(self) -> None:
        await self._terminal.ready()

    async def send(self, effect: Effect) -> Delivery:
        return await self._terminal.send(effect)

    async def typing(self) -> None:
        await self._show_thinking()


@frozen(kw_only=True)
class TerminalSettings:
    """The `terminal` table of a configuration."""

    user: str | None = field(default=None, validator=optional(name))
    room: str = field(default=DEFAULT_ROOM, validator=name)

    def share_key(self) -> object:
        return "terminal"

    @classmethod
    def build(cls, setup: Setup, seats: Sequence[tuple[Agent, Any]]) -> TerminalTransport:
        """The agents share one room. The first to name the room, or the user, decides."""
        tables = [settings for _, settings in seats]
        user = next((table.user for table in tables if table.user), None)
        is_capable = os.isatty(1) and setup.environ.get("TERM") != "dumb"
        return TerminalTransport(
            [agent for agent, _ in seats],
            user=user or storable(setup.environ.get("USER") or "user"),
            room=next((table.room for table in tables if table.room != DEFAULT_ROOM), DEFAULT_ROOM),
            colour=is_capable and not setup.environ.get("NO_COLOR"),
            moves_cursor=is_capable,
        )
