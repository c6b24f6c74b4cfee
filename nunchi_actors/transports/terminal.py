"""The `terminal` transport: one room, with plain lines in and readable lines out."""

import logging
import os
import re
from collections import deque
from collections.abc import Sequence
from typing import Any

from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.contract import Actor, Message
from nunchi_actors.ports import Agent, Effect, React, Setup
from nunchi_actors.ports.validators import name
from nunchi_actors.rules.text import storable, visible

from .lines import DEFAULT_ROOM, BadLine, Incoming, LineSeat, Observe, Stop
from .lines.hub import display_name
from .stdio import StdioTransport

logger = logging.getLogger(__name__)

USAGE = 'Type a message; "sam: hello" speaks as sam, /stop cancels a turn, and Ctrl-D leaves'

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
        self._speakers: deque[str] = deque(maxlen=100)
        self._room = room
        self._colour = colour

    def parse(self, text: str) -> Incoming:
        if text == "/stop":
            return Stop(self._room)
        if _COMMAND.fullmatch(text):
            raise BadLine(f"{text} is not a command. {USAGE}")
        author = self._user
        # "Vigil: hello" addresses Vigil, as it would in any chat.
        if (spoken := _SPEAKER.fullmatch(text)) and spoken[1].casefold() not in self._taken:
            author, text = spoken[1], spoken[2]
            if author not in self._speakers:  # It may have been a pasted "error: ...".
                self._speakers.append(author)
                logger.info("speaking as %s, because the line starts with that name", author)
        message = Message(
            id=self._hub.new_id(),
            author_id=author,
            text=text,
            mentioned_actor_ids=self._hub.mentioned_in(text),
        )
        return Observe(self._room, message, {author: Actor(display_name=author, kind="human")})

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
        is_plain = setup.environ.get("NO_COLOR") or setup.environ.get("TERM") == "dumb"
        return TerminalTransport(
            [agent for agent, _ in seats],
            user=user or storable(setup.environ.get("USER") or "user"),
            room=next((table.room for table in tables if table.room != DEFAULT_ROOM), DEFAULT_ROOM),
            colour=os.isatty(1) and not is_plain,
        )
