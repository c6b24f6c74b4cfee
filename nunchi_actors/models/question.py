"""What is put to a chat model, and what comes back, in no provider's form."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from attrs import field, frozen

from nunchi_actors.ports import File, Tool, Usage

from .dialogue import Native, Round
from .fitting import clipped, estimate_tokens, quoted, write
from .functions import ToolCalls
from .prompts import local_time
from .schemas import Schema
from .transcript import Transcript

Ending = Literal[
    "finished",
    "cut-off",  # At the token cap, or at the end of the context.
    "declined",
    "broken",  # The server failed in mid-answer.
    "off-schema",  # The server could not keep the model to the schema.
    "only-reasoning",
    "no-completion",
]

_ECHO_CHARACTERS = 400  # Of an earlier answer, where the context is limited.
_TEMPLATE_TOKENS = 8  # What a chat template puts around each message.


@frozen(kw_only=True)
class Prompt:
    """A question, written out."""

    system: str
    opening: str
    rounds: Sequence[tuple[str, str, Native | None]]  # Each earlier answer, and our reply to it.
    tools: Sequence[Tool]
    images: Sequence[tuple[str, File | None]]  # Each label, and its image unless it is left out.
    references: Sequence[str]

    def texts(self) -> list[str]:
        """Return the text of each message and of each native tool."""
        said = (text for answer, reply, _ in self.rounds for text in (answer, reply))
        return [self.system, self.opening, *said, *map(_tool_text, self.tools)]

    def estimate_tokens(self) -> int:
        """Guess its length in tokens, without the images."""
        return sum(estimate_tokens(text) + _TEMPLATE_TOKENS for text in self.texts())

    def messages(
        self, image_part: Callable[[File], Any], add_result: Callable[[list[Any], str, str], None]
    ) -> list[Any]:
        """Return the conversation after the system prompt, in the form that both APIs take."""
        parts = [{"type": "text", "text": self.opening}]
        for label, image in self.images:
            parts += [{"type": "text", "text": label}, *([image_part(image)] if image else [])]
        has_image = any(image for _, image in self.images)  # Some servers take only a string.
        content = parts if has_image else "\n".join(part["text"] for part in parts)
        messages: list[Any] = [{"role": "user", "content": content}]
        for answer, reply, native in self.rounds:
            if native:
                messages += [native.message] if native.message else []
                add_result(messages, native.call_id, reply)
            else:
                messages.append({"role": "assistant", "content": answer})
                messages.append({"role": "user", "content": reply})
        return messages


@frozen(kw_only=True)
class Question:
    """All that a model is asked at one moment of a turn."""

    system: str
    data: Mapping[str, Any]
    schema_name: str
    schema_for: Callable[..., Schema]  # One of the functions in `schemas`.
    rounds: Sequence[Round] = ()
    images: Sequence[File] = ()  # Oldest first.
    tools: Sequence[Tool] = ()  # To offer natively.
    may_call: bool = True
    now: datetime = field(factory=local_time)  # The same in each round, for the provider's cache.

    def prompt(
        self, tokens: int | None, images: Sequence[File], *, native: bool, is_local: bool
    ) -> Prompt:
        """Write the question in about so many tokens, with only these of its images.

        Native tools cannot be cut, so the transcript describes them if they would crowd it out.
        It also does for a local server, whose chat template may drop them without a word.
        """
        tools = self.tools if native else ()
        if tokens is not None:
            cost = sum(estimate_tokens(_tool_text(tool)) + _TEMPLATE_TOKENS for tool in tools)
            is_crowded = 3 * cost > tokens - estimate_tokens(self.system)
            tools, tokens = ((), tokens) if is_crowded else (tools, tokens - cost)
        transcript = Transcript(self.data, self.now, describes_tools=is_local or not tools)
        sections = [transcript.opening(), *(transcript.reply(each.reply) for each in self.rounds)]
        answers = [
            clipped(each.answer, _ECHO_CHARACTERS if tokens else None) for each in self.rounds
        ]
        if tokens is not None:
            tokens -= sum(
                estimate_tokens(t) + 2 * _TEMPLATE_TOKENS for t in (self.system, *answers)
            )
        opening, *replies = write(sections, tokens)
        natives = [each.native if tools else None for each in self.rounds]
        labelled: list[tuple[str, File | None]] = []
        for image in self.images:
            label = f"+ {transcript.references.of(image.event_id)} image {quoted(image.name)}"
            is_sent = image in images
            labelled.append((label, image) if is_sent else (f"{label} cannot be shown", None))
        return Prompt(
            system=self.system,
            opening=opening,
            rounds=list(zip(answers, replies, natives, strict=True)),
            tools=tools,
            images=labelled,
            references=transcript.references.all(),
        )


def _tool_text(tool: Tool) -> str:
    return quoted([tool.name, tool.description, tool.schema])


@frozen(kw_only=True)
class Call:
    """One request. An option is None if it is not set, or the server has refused it."""

    prompt: Prompt
    schema_name: str
    schema: Schema | None
    may_call: bool
    max_tokens: int | None
    temperature: float | None
    reasoning_effort: str | None
    without: frozenset[str]  # The parts that the server has refused.


@frozen
class Completion:
    """A model's response. Its text counts only if the ending is `finished`."""

    ending: Ending
    text: str
    usage: Usage
    calls: ToolCalls | None = None
