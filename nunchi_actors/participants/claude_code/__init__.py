"""`kind = "claude-code"`: headless Claude Code, without tools, as participant or attention."""

from collections.abc import Sequence

import trio
from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.contract import AttentionRequest, Classifier
from nunchi_actors.models.checking import check_attention
from nunchi_actors.models.dialogue import Round, Spend, judge
from nunchi_actors.models.extraction import Answer
from nunchi_actors.models.prompts import attention_data, attention_prompt
from nunchi_actors.models.schemas import judgment_schema
from nunchi_actors.participants.agent_cli.driver import Driver, Question, system_prompt, with_rounds
from nunchi_actors.participants.agent_cli.login import serve_program
from nunchi_actors.participants.agent_cli.settings import (
    ParticipantSettings,
    ProgramSettings,
    is_executable,
)
from nunchi_actors.ports import Finding, Judgment, Setup
from nunchi_actors.ports.validators import name, one_of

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

    def build(self, setup: Setup, agent_id: str) -> "ClaudeCodeAttention":
        return ClaudeCodeAttention(self.ready_driver(setup, agent_id), self.model)

    async def try_out(self, driver: Driver, subject: str, remedy: str) -> Sequence[Finding]:
        judge = ClaudeCodeAttention(driver, self.model)
        return await check_attention(lambda: judge, driver.program.agent_id, subject, remedy)


@frozen(eq=False)
class ClaudeCodeAttention:
    """Judges with Claude Code, for an operator whose only model is a subscription."""

    driver: Driver
    model: str

    async def __call__(self, request: AttentionRequest) -> Judgment:
        system = system_prompt(attention_prompt(request.instructions))

        async def ask(rounds: Sequence[Round], spend: Spend) -> Answer:
            data = with_rounds(attention_data(request), rounds)
            question = Question(system=system, data=data, schema=judgment_schema)
            return await self.driver.ask(question, spend)

        classifier = Classifier(name="claude-code", provider="anthropic", model=self.model)
        return await judge(ask, classifier, request)

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await serve_program(self.driver, task_status)
