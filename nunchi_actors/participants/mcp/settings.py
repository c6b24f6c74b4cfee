"""`kind = "mcp"`."""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from nunchi_actors.ports import LOCAL_OPERATOR, Finding, Setup

from .seat import McpSeat


@frozen(kw_only=True)
class McpSettings:
    # An agent with a shell can run `approve`, and the control socket takes it for the operator.
    accept_self_approval_risk: bool = False

    @property
    def forbidden_approvers(self) -> Mapping[str, str]:
        why = (
            "an MCP agent with a shell could approve its own proposals as that approver. "
            "Remove it, or set accept_self_approval_risk = true in [agents.participant]"
        )
        return {} if self.accept_self_approval_risk else {LOCAL_OPERATOR: why}

    def build(self, setup: Setup, agent_id: str) -> McpSeat:
        return McpSeat()

    async def probe(self, setup: Setup, agent_id: str) -> Mapping[str, Any]:
        """Tools and memory are the harness's own, so we can promise the absence of neither."""
        return {"participant_tools_enabled": True, "participant_credential": "unknown"}

    async def check(self, setup: Setup, agent_id: str) -> list[Finding]:
        detail = "turns wait for a harness that runs `nunchi-trio mcp`"
        return [Finding("ok", "participant mcp", detail)]
