"""Trying a back end on a made-up moment, for `doctor`. Nothing is posted or stored."""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from nunchi_actors import contract
from nunchi_actors.errors import BackendError, ConfigError, TurnError
from nunchi_actors.ports import Attention, Finding, Participant, Turn, Usage

CHECK_SECONDS = 90

_REMEDIES = {
    "unreachable": "Start the server, or correct base_url.",
    "unauthorized": "Name a variable that holds a valid key in api_key_env.",
    "billing": "Add credit to the account, or raise its limit.",
    "rate-limited": "Try again later, or raise the account's rate limit.",
    "overloaded": "Try again later.",
    "provider-error": "Check model and base_url. An OpenAI-compatible URL usually ends in /v1.",
    "malformed-output": "It must give one JSON object. Use a stronger model, or fix the program.",
    "cut-off": "Raise max_tokens, or lower reasoning_effort.",
    "program-not-found": "Correct argv. A relative path starts at the configuration file.",
    "program-failed": "Run it by hand. It gets only basic variables and those listed in env.",
}


def sample_request(agent_id: str) -> contract.AttentionRequest:
    """Return a request to judge one question that is put to the agent by name."""
    return contract.AttentionRequest(**_moment(agent_id), new_event_ids=("m1",))


def sample_turn(agent_id: str) -> Turn:
    """Return a turn on one question that is put to the agent by name."""
    attention = contract.WakeAttention(source="PREATTENTION_BYPASS")
    wake = contract.Wake(**_moment(agent_id), attention=attention)
    return Turn(wake=wake, instructions="", services=_NoHistory(wake), new_event_ids=("m1",))


async def check_attention(
    build: Callable[[], Attention], agent_id: str, subject: str, remedy: str = ""
) -> list[Finding]:
    """Build an attention back end, and report how it judges a direct question."""

    async def attempt() -> Finding:
        judgment = await build()(sample_request(agent_id))
        if judgment.disposition == "SUPPRESS":
            detail = "it answers, but suppressed a question put to the agent by name"
            return Finding("warning", subject, detail, 'Use a stronger judge, or kind = "local".')
        return Finding("ok", subject, f"judged a direct question: {judgment.disposition}")

    return [await _finding(attempt, subject, remedy)]


async def check_participant(
    build: Callable[[], Participant], agent_id: str, subject: str, remedy: str = ""
) -> list[Finding]:
    """Build a participant, and report how it answers a direct question."""

    async def attempt() -> Finding:
        action = await build()(sample_turn(agent_id))
        kind = action.kind if action else "silence"
        return Finding("ok", subject, f"answered a direct question: {kind}")

    return [await _finding(attempt, subject, remedy)]


async def _finding(attempt: Callable[[], Awaitable[Finding]], subject: str, remedy: str) -> Finding:
    """Run the attempt, and turn a failure into a finding. `remedy` replaces the usual one."""
    try:
        with trio.move_on_after(CHECK_SECONDS):
            return await attempt()
    except BackendError as error:
        return Finding("failed", subject, str(error), remedy or _REMEDIES.get(error.code, ""))
    except (ConfigError, TurnError) as error:
        return Finding("failed", subject, str(error), remedy)
    detail = f"no answer within {CHECK_SECONDS} s"
    return Finding("failed", subject, detail, "See whether it hangs, or use a faster model.")


def _moment(agent_id: str) -> dict[str, Any]:
    asker = f"not-{agent_id}"
    question = contract.Message(
        id="m1",
        author_id=asker,
        text=f"{agent_id}, are you there? Please say hello.",
        mentioned_actor_ids=(agent_id,),
    )
    return {
        "request_id": "doctor",
        "identity": contract.Identity(participant_id=agent_id, actor_id=agent_id),
        "room": contract.Place(platform="doctor", id="doctor", continuity_scope_id="doctor"),
        "actors": {
            agent_id: contract.Actor(kind="bot"),
            asker: contract.Actor(display_name="Operator", kind="human"),
        },
        "events": (question,),
        "trigger_event_id": question.id,
        "coverage": contract.Coverage(
            has_more_before=False,
            has_more_after=False,
            has_gaps=False,
            truncated_by=(),
            continuity="session-only",
            has_restart_gap=False,
        ),
    }


class _NoHistory:
    """The host of a room with nothing more to show."""

    def __init__(self, wake: contract.Wake) -> None:
        self._wake = wake

    async def expand(
        self, direction: contract.Direction, anchor_event_id: str | None, max_events: int | None
    ) -> contract.Page:
        return contract.Page(
            request_id=self._wake.request_id,
            handle_id=self._wake.request_id,
            room_id=self._wake.room.id,
            continuity_scope_id=self._wake.room.continuity_scope_id,
            direction=direction,
            anchor_event_id=anchor_event_id or self._wake.trigger_event_id,
            actors={},
            events=(),
            coverage=self._wake.coverage,
        )

    def spend(self, usage: Usage) -> None:
        pass

    def fork(self, session_id: str, fingerprint: str, *, resumed: bool) -> None:
        pass

    def note(self, kind: str, detail: str) -> None:
        pass
