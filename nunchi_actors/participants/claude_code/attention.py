"""Judgments from Claude Code, for an operator whose only access to a model is a subscription."""

from collections.abc import Sequence

import trio
from attrs import frozen

from nunchi_actors.contract import AttentionRequest, Classifier
from nunchi_actors.models.dialogue import Round, Spend, judge
from nunchi_actors.models.extraction import Answer
from nunchi_actors.models.prompts import attention_data, attention_prompt
from nunchi_actors.models.schemas import judgment_schema
from nunchi_actors.participants.agent_cli.driver import Driver
from nunchi_actors.participants.agent_cli.login import serve_program
from nunchi_actors.participants.agent_cli.questions import Question, system_prompt, with_rounds
from nunchi_actors.ports import Judgment


@frozen(eq=False)
class ClaudeCodeAttention:
    driver: Driver
    model: str

    async def __call__(self, request: AttentionRequest) -> Judgment:
        system = system_prompt(attention_prompt(request.instructions))

        async def ask(rounds: Sequence[Round], spend: Spend) -> Answer:
            data = with_rounds(attention_data(request), rounds)
            question = Question(system=system, data=data, schema=judgment_schema)
            return await self.driver.ask(question, spend)

        classifier = Classifier(name="claude-code", provider="anthropic", model=self.model)
        return await judge(ask, classifier)

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await serve_program(self.driver, task_status)
