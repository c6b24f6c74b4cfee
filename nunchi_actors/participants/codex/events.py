"""What the events of `codex exec --json` amount to."""

import re
from collections.abc import Mapping
from typing import Any

from nunchi_actors.errors import BackendError
from nunchi_actors.models.dialogue import Spend
from nunchi_actors.models.payloads import count, member, printed_objects
from nunchi_actors.participants.agent_cli.driver import SessionLost, provider_error
from nunchi_actors.participants.agent_cli.program import AgentProgram
from nunchi_actors.ports import Usage
from nunchi_actors.processes import Completed

from .threads import LOST, Thread

_TOOL_ITEMS = (
    "command_execution",
    "file_change",
    "mcp_tool_call",
    "collab_tool_call",
    "web_search",
)
_STATUS = re.compile(r"status:? (\d{3})\b")
_TOO_LONG = re.compile("context_length_exceeded|context window")
_UNREADABLE = re.compile("no rollout found|failed to read thread")


def read_events(
    completed: Completed, parent: Thread | None, program: AgentProgram, spend: Spend
) -> tuple[Thread, str]:
    """The thread as it now stands, and the agent's last message."""
    events = printed_objects(completed.stdout)
    last = {str(event.get("type")): event for event in events}
    if completed.returncode or "turn.failed" in last or "turn.completed" not in last:
        raise _failure(completed, last, parent, program)

    usage, before = member(last["turn.completed"], "usage"), parent.usage if parent else Usage()
    total = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"))
    spend(_since(before, total))

    thread_id = str(last.get("thread.started", {}).get("thread_id", ""))
    if not re.fullmatch(r"\w[\w-]*", thread_id) or (parent and parent.id != thread_id):
        detail = "Codex answered from a thread other than the one that it was given"
        raise BackendError("unattested-session", detail)
    items = [member(event, "item") for event in events if event.get("type") == "item.completed"]
    if used := [item["type"] for item in items if item.get("type") in _TOOL_ITEMS]:
        raise BackendError("tool-used", f"this version of Codex used a tool ({used[0]})")
    messages = [str(item.get("text", "")) for item in items if item.get("type") == "agent_message"]
    return Thread(thread_id, total), messages[-1] if messages else ""


def _since(before: Usage, total: Usage) -> Usage:
    if total.input_tokens <= before.input_tokens:  # Then it is no running total.
        return total
    output_tokens = max(0, total.output_tokens - before.output_tokens)
    return Usage(total.input_tokens - before.input_tokens, output_tokens)


def _failure(
    completed: Completed,
    last: Mapping[str, Mapping[str, Any]],
    parent: Thread | None,
    program: AgentProgram,
) -> BackendError:
    error = member(last.get("turn.failed", {}), "error") or last.get("error", {})
    message = str(error.get("message", ""))
    if parent and _UNREADABLE.search(completed.stderr_tail):
        return SessionLost(LOST)
    if parent and _TOO_LONG.search(message):
        return SessionLost("the old one no longer fits the model's context")
    if not message:
        return completed.failure("Codex completed no turn, and")
    if found := _STATUS.search(message):
        return provider_error(program, int(found[1]), message)
    # Of a 400, Codex passes on only the body.
    return provider_error(program, 400 if message.startswith("{") else None, message)
