"""Attention by a chat model or by a command."""

from collections.abc import Sequence

import attrs
import trio

from nunchi_actors.contract import AttentionRequest, Classifier
from nunchi_actors.ports import Judgment
from nunchi_actors.ports.queues import note_for_why

from .chat import ChatModel
from .command import Command
from .dialogue import Round, Spend, judge
from .prompts import attention_data, attention_prompt
from .question import Question
from .schemas import judgment_schema


class ChatAttention:
    """Asks a chat model whether the agent should look. Receipts show `name` and `provider`."""

    def __init__(
        self, model: ChatModel, *, name: str | None = None, provider: str | None = None
    ) -> None:
        self._model = model
        self.classifier = Classifier(
            name=name or model.provider, provider=provider or model.provider, model=model.model
        )

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._model.serve(task_status=task_status)

    async def __call__(self, request: AttentionRequest) -> Judgment:
        question = Question(
            system=attention_prompt(request.instructions),
            data=attention_data(request),
            schema_name="judgment",
            schema_for=judgment_schema,
        )

        async def ask(rounds: Sequence[Round], spend: Spend) -> str:
            asked = attrs.evolve(question, rounds=rounds)
            return (await self._model.ask(asked, spend, note_for_why)).text

        return await judge(ask, self.classifier, request)


class CommandAttention:
    """Asks a program whether the agent should look."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self.classifier = Classifier(name="command", model=command.name or None)

    async def __call__(self, request: AttentionRequest) -> Judgment:
        data = attention_data(request)
        label = f"{request.self.participant_id}'s attention"
        return await judge(
            lambda rounds, spend: self._command.ask(data, rounds, label=label, spend=spend),
            self.classifier,
        )
