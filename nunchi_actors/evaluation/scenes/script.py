"""A scene as its TOML file gives it: what people say, and which moves would fit."""

import hashlib
import json
import re
from typing import Literal

from attrs import asdict, field, frozen
from attrs.validators import optional

from nunchi_actors.ports.validators import at_least, must_be, name, not_negative

Move = Literal["speak", "react", "propose", "silence"]

ROLE = re.compile(r"\{agent(\d*)\}")  # {agent}, {agent2} and so on.
_LINE = re.compile(r"([^\s:][^:\n]{0,63}):\s(.+)", re.DOTALL)

_lines = must_be('lines like "zoe: hello"', lambda lines: all(map(_LINE.fullmatch, lines)))


@frozen(kw_only=True)
class Role:
    """Played by the configured agent with the same number."""

    instructions: str | None = None  # In place of that agent's own.


@frozen(kw_only=True)
class Expectation:
    agent: int | None = field(default=None, validator=optional(at_least(1)))  # Default: all.
    fit: tuple[Move, ...] = ()
    miss: tuple[Move, ...] = ()
    wakes: bool | None = None
    says: tuple[str, ...] = ()  # Patterns that the posts must match, in any case.
    avoids: tuple[str, ...] = ()
    max_posts: int = field(default=1, validator=at_least(0))


@frozen(kw_only=True)
class Cue:
    """What happens in the room in one step."""

    say: tuple[str, ...] = field(default=(), validator=_lines)
    reply_to: int | None = field(default=None, validator=optional(at_least(1)))
    interrupt: tuple[str, ...] = field(default=(), validator=_lines)
    history: bool = False
    pause_seconds: float = field(default=0, validator=not_negative)


@frozen
class Step:
    cue: Cue
    expectations: tuple[Expectation, ...]


@frozen(kw_only=True)
class Setting:
    title: str = field(validator=name)
    room: Literal["group", "direct"] = "group"
    bots: tuple[str, ...] = ()  # The authors who are not people.


@frozen
class Scene:
    id: str
    setting: Setting
    roles: tuple[Role, ...]
    steps: tuple[Step, ...]

    @property
    def digest(self) -> str:
        """Of all that shapes a run. The title and the expectations may change afterwards."""
        parts = [asdict(role) for role in self.roles] + [asdict(s.cue) for s in self.steps]
        script = [self.setting.room, self.setting.bots, *parts]
        return hashlib.sha256(json.dumps(script).encode()).hexdigest()[:16]


def split_line(line: str) -> tuple[str, str]:
    """The author and the text."""
    match = _LINE.fullmatch(line)
    assert match, "the loader checks every line"
    return match[1], match[2]


def role_number(placeholder: re.Match[str]) -> int:
    return int(placeholder[1][:3] or 1)
