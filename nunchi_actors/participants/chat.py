"""An agent that is a chat model."""

from collections.abc import Sequence
from functools import partial

import attrs
import trio

from nunchi_actors.models.anthropic_chat import AnthropicChat
from nunchi_actors.models.chat import IMAGE_TYPES, ChatModel, body_problem
from nunchi_actors.models.checking import try_participant
from nunchi_actors.models.dialogue import Round, take_turn
from nunchi_actors.models.functions import ToolCalls, native_tools
from nunchi_actors.models.openai_chat import OpenAIChat
from nunchi_actors.models.prompts import participant_data, participant_prompt
from nunchi_actors.models.question import Question
from nunchi_actors.models.schemas import action_schema, lacking
from nunchi_actors.models.settings import ChatKeys
from nunchi_actors.ports import MAX_LOOK_UPS, Action, Finding, Setup, Turn

_MAX_CALLS = 32  # In one response.


class ChatParticipant:
    """Takes each turn by asking a chat model."""

    expects_results = True

    def __init__(self, model: ChatModel) -> None:
        self._model = model

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._model.serve(task_status=task_status)

    async def __call__(self, turn: Turn) -> Action | None:
        question = Question(
            system=participant_prompt(turn),
            data=participant_data(turn),
            schema_name="action",
            schema_for=partial(action_schema, without=lacking(turn)),
            tools=native_tools(turn),
            images=[
                file
                for event in turn.wake.events
                for file in turn.files
                if file.event_id == event.id and file.content_type in IMAGE_TYPES
            ],
        )

        async def ask(rounds: Sequence[Round]) -> str | ToolCalls:
            asked = attrs.evolve(question, rounds=rounds)
            if sum("look_up" in each.reply for each in rounds) > MAX_LOOK_UPS:  # It must answer.
                schema = partial(action_schema, without={*lacking(turn), "search", "call"})
                asked = attrs.evolve(asked, schema_for=schema, may_call=False)
            completion = await self._model.ask(asked, turn.spend, turn.note)
            names = {tool.name for tool in (*question.tools, *turn.tools)}
            native = completion.calls
            if not (native and any(call.name in names for call in native.calls)):
                return completion.text  # Some servers give the answer itself as a tool call.
            if len(native.calls) > _MAX_CALLS or body_problem({"echo": native.message}):
                return ToolCalls(native.calls[:_MAX_CALLS], None)
            return native

        return await take_turn(turn, ask)


@attrs.frozen(kw_only=True)
class _ChatParticipantSettings(ChatKeys):
    def build(self, setup: Setup, agent_id: str) -> ChatParticipant:
        return ChatParticipant(self.chat_model(setup))

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        subject = f"participant model {self.model}"

        async def answer(model: ChatModel, earlier: Sequence[str]) -> Finding:
            return await try_participant(ChatParticipant(model), agent_id, subject, earlier)

        return await self.check_model(setup, subject, answer)


@attrs.frozen(kw_only=True)
class OpenAIParticipantSettings(_ChatParticipantSettings):
    api = OpenAIChat


@attrs.frozen(kw_only=True)
class AnthropicParticipantSettings(_ChatParticipantSettings):
    api = AnthropicChat
