"""`kind = "claude-code"`, for a participant and for attention."""

from collections.abc import Sequence

from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.models.checking import check_attention
from nunchi_actors.participants.agent_cli.confinement import Role, confine
from nunchi_actors.participants.agent_cli.driver import Driver
from nunchi_actors.participants.agent_cli.settings import ParticipantSettings, ProgramSettings, path
from nunchi_actors.ports import Finding, Setup
from nunchi_actors.ports.validators import name, one_of

from .attention import ClaudeCodeAttention
from .driver import ClaudeCode
from .isolation import product

_effort = optional(one_of("low", "medium", "high", "xhigh", "max"))


@frozen(kw_only=True)
class ClaudeCodeSettings(ParticipantSettings):
    executable: str = field(default="claude", validator=path)
    effort: str | None = field(default=None, validator=_effort)

    def driver(self, setup: Setup, agent_id: str) -> ClaudeCode:
        return _driver(self, setup, agent_id, "participant")


@frozen(kw_only=True)
class ClaudeCodeAttentionSettings(ProgramSettings):
    executable: str = field(default="claude", validator=path)
    model: str = field(default="haiku", validator=name)
    effort: str | None = field(default=None, validator=_effort)

    def driver(self, setup: Setup, agent_id: str) -> ClaudeCode:
        return _driver(self, setup, agent_id, "attention")

    def build(self, setup: Setup, agent_id: str) -> ClaudeCodeAttention:
        return ClaudeCodeAttention(self.ready_driver(setup, agent_id), self.model)

    async def try_out(self, driver: Driver, subject: str, remedy: str) -> Sequence[Finding]:
        judge = ClaudeCodeAttention(driver, self.model)
        return await check_attention(lambda: judge, driver.confinement.agent_id, subject, remedy)


def _driver(settings: ProgramSettings, setup: Setup, agent_id: str, role: Role) -> ClaudeCode:
    confinement = confine(product(setup.environ), settings, setup, agent_id, role)
    return ClaudeCode(confinement, settings.model, settings.effort)
