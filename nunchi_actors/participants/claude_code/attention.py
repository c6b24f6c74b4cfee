"""Judgments from Claude Code, for an operator whose only access to a model is a subscription."""

from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from nunchi_actors.contract import AttentionRequest, Classifier
from nunchi_actors.errors import BackendError
from nunchi_actors.models.dialogue import Round, judge
from nunchi_actors.models.extraction import Answer
from nunchi_actors.models.prompts import attention_data, attention_prompt
from nunchi_actors.models.schemas import judgment_schema
from nunchi_actors.participants.agent_cli.driver import Driver, Question
from nunchi_actors.participants.agent_cli.login import watch_over
from nunchi_actors.participants.agent_cli.questions import system_prompt, with_rounds
from nunchi_actors.ports import Judgment, Usage


@frozen(eq=False)
class ClaudeCodeAttention:
    driver: Driver
    model: str

    async def __call__(self, request: AttentionRequest) -> Judgment:
        system = system_prompt(attention_prompt(request.instructions))
        spent: list[Usage] = []

        async def ask(rounds: Sequence[Round]) -> Answer:
            data = with_rounds(attention_data(request), rounds)
            question = Question(system=system, data=data, schema=judgment_schema)
            return await self.driver.ask(question, spent.append)

        try:
            judgment = await judge(ask)
        except BackendError as error:
            usage = sum(spent, Usage())
            error.tokens = (usage.input_tokens, usage.output_tokens)
            raise
        classifier = Classifier(name="claude-code", provider="anthropic", model=self.model)
        return evolve(judgment, classifier=classifier, usage=sum(spent, Usage()))

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await watch_over(self.driver, task_status)
