"""`kind = "claude-code"`, for a participant and for attention."""

from collections.abc import Sequence

from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.models.checking import check_attention
from nunchi_actors.participants.agent_cli.driver import Driver
from nunchi_actors.participants.agent_cli.settings import (
    ParticipantSettings,
    ProgramSettings,
    is_executable,
)
from nunchi_actors.ports import Finding, Setup
from nunchi_actors.ports.validators import name, one_of

from .attention import ClaudeCodeAttention
from .driver import ClaudeCode
from .isolation import product

_effort = optional(one_of("low", "medium", "high", "xhigh", "max"))


@frozen(kw_only=True)
class ClaudeCodeSettings(ParticipantSettings):
    executable: str = field(default="claude", validator=is_executable)
    effort: str | None = field(default=None, validator=_effort)

    def driver(self, setup: Setup, agent_id: str) -> ClaudeCode:
        program = self.program(product(setup.environ), setup, agent_id, "participant")
        return ClaudeCode(program, self.model, self.effort)


@frozen(kw_only=True)
class ClaudeCodeAttentionSettings(ProgramSettings):
    executable: str = field(default="claude", validator=is_executable)
    model: str = field(default="haiku", validator=name)
    effort: str | None = field(default=None, validator=_effort)

    def driver(self, setup: Setup, agent_id: str) -> ClaudeCode:
        program = self.program(product(setup.environ), setup, agent_id, "attention")
        return ClaudeCode(program, self.model, self.effort)

    def build(self, setup: Setup, agent_id: str) -> ClaudeCodeAttention:
        return ClaudeCodeAttention(self.ready_driver(setup, agent_id), self.model)

    async def try_out(self, driver: Driver, subject: str, remedy: str) -> Sequence[Finding]:
        judge = ClaudeCodeAttention(driver, self.model)
        return await check_attention(lambda: judge, driver.program.agent_id, subject, remedy)
