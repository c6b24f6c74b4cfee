"""Back ends that answer from a script.

A script is keyed by the trigger's event id rather than by the order of calls, so it still fits
when a fault has taken a turn away. They pass checkpoints instead of sleeping: a virtual clock
would wake each sleeper alone, and hide every race.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import trio

from nunchi_actors.contract import AttentionRequest, Message
from nunchi_actors.ports import Action, Agent, Judgment, Limits, Participant, Say, Turn

_WAKE = Judgment(disposition="WAKE")
_HELLO = Say("hello")


def message(id: str, text: str = "hi", *, author_id: str = "zoe", **fields: Any) -> Message:
    return Message(id=id, author_id=author_id, text=text, **fields)


async def spin(steps: int) -> None:
    """Take some scheduler steps, and no time."""
    for _ in range(steps):
        await trio.lowlevel.checkpoint()


class _Script:
    """An entry is an answer, an exception to raise, or an async function of the request.

    A list has one entry for each call about that trigger, and its last one repeats.
    """

    def __init__(self, script: Mapping[str, Any] | None, default: Any, steps: int) -> None:
        self._script = script or {}
        self._default = default
        self._steps = steps
        self._calls: Counter[tuple[str, str]] = Counter()

    async def answer(self, room_id: str, trigger_event_id: str, request: object) -> Any:
        entry = self._script.get(trigger_event_id, self._default)
        if isinstance(entry, list):
            entry = entry[min(self._calls[room_id, trigger_event_id], len(entry) - 1)]
        self._calls[room_id, trigger_event_id] += 1
        await spin(self._steps)
        if isinstance(entry, BaseException):
            raise entry
        return await entry(request) if callable(entry) else entry


class ScriptedAttention:
    """Wakes, unless the script says otherwise. A bare disposition stands for a sure judgment."""

    def __init__(
        self, script: Mapping[str, Any] | None = None, *, default: Any = _WAKE, steps: int = 1
    ) -> None:
        self.requests: list[AttentionRequest] = []
        self._script = _Script(script, default, steps)

    async def __call__(self, request: AttentionRequest) -> Judgment:
        self.requests.append(request)
        answer: Any = await self._script.answer(request.room.id, request.trigger_event_id, request)
        if answer in ("SUPPRESS", "WAKE", "DEFER"):
            answer = Judgment(disposition=answer, confidence=1.0)
        judgment: Judgment = answer
        return judgment


class ScriptedParticipant:
    """Says hello, unless the script says otherwise. None is silence."""

    def __init__(
        self, script: Mapping[str, Any] | None = None, *, default: Any = _HELLO, steps: int = 1
    ) -> None:
        self.turns: list[Turn] = []
        self._script = _Script(script, default, steps)

    async def __call__(self, turn: Turn) -> Action | None:
        self.turns.append(turn)
        wake = turn.wake
        action: Action | None = await self._script.answer(wake.room.id, wake.trigger_event_id, turn)
        return action


def scripted_agent(participant: Participant | None = None, **settings: Any) -> Agent:
    """An `Agent` named vigil, with scripted back ends, no manners and ten seconds for a turn."""
    defaults: dict[str, Any] = {
        "id": "vigil",
        "attention": ScriptedAttention(),
        "manners": None,
        "limits": Limits(turn_seconds=10),
    }
    return Agent(participant=participant or ScriptedParticipant(), **defaults | settings)
