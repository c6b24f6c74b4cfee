"""What Claude Code's output amounts to. It reports many failures as `subtype: "success"`."""

from collections.abc import Mapping
from typing import Any

from nunchi_actors.errors import BackendError
from nunchi_actors.models.anthropic_chat import usage_of
from nunchi_actors.models.dialogue import Spend
from nunchi_actors.models.extraction import Answer, Malformed
from nunchi_actors.models.payloads import count, member, printed_objects
from nunchi_actors.participants.agent_cli.driver import SessionLost, provider_error
from nunchi_actors.participants.agent_cli.program import AgentProgram
from nunchi_actors.participants.agent_cli.questions import Question
from nunchi_actors.processes import Completed

_NO_STRUCTURED_OUTPUT = ("error_max_turns", "error_max_structured_output_retries")
_LOST = {
    "No conversation found": "the transcript of the old one is lost",
    "--allow-account-switch": "the old one belongs to another account",
    "Prompt is too long": "the old one no longer fits the model's context",
}


def read_result(
    completed: Completed, question: Question, program: AgentProgram, spend: Spend
) -> Answer:
    results = [
        each for each in printed_objects(completed.stdout) if each.get("type", "result") == "result"
    ]
    result = results[-1] if results else {}
    spend(usage_of(member(result, "usage")))
    if completed.returncode or result.get("is_error") is not False:
        raise _failure(completed, result, question, program)
    if question.session_id not in (None, result.get("session_id")):
        detail = "Claude Code answered from a session other than the one that it was given"
        raise BackendError("unattested-session", detail)
    if not isinstance(answer := result.get("structured_output"), dict):
        raise Malformed("it did not come as structured output")
    return answer


def _failure(
    completed: Completed, result: Mapping[str, Any], question: Question, program: AgentProgram
) -> Exception:
    if result.get("subtype") in _NO_STRUCTURED_OUTPUT:
        return Malformed("it did not come as structured output that fits the schema")
    failed = result.get("is_error") is True
    message = _message(result) if failed else ""
    if question.parent_id is not None:
        for sign, reason in _LOST.items():
            if sign in message or sign in completed.stderr_tail:
                return SessionLost(reason)
    if not failed:
        return completed.failure("Claude Code" if result else "Claude Code gave no result, and")
    if result.get("stop_reason") == "refusal":
        return BackendError("declined", "Claude Code declined to answer")
    if result.get("api_error") == "no_credential" or message.startswith("Not logged in"):
        return provider_error(program, 401, "it is not logged in")
    return provider_error(program, count(result, "api_error_status"), message)


def _message(result: Mapping[str, Any]) -> str:
    errors = result.get("errors")
    listed = "; ".join(map(str, errors)) if isinstance(errors, list) else ""
    return str(result.get("result") or listed or result.get("subtype") or "an unnamed error")
