"""OpenAI's chat completions, and every server that is compatible with them."""

import json
from base64 import b64encode
from collections.abc import Mapping, Set
from typing import Any, ClassVar

from nunchi_actors.ports import File, Usage

from .chat import ChatModel, Question
from .endpoint import Endpoint
from .payloads import count, member, objects, text_of


class OpenAIChat(ChatModel):
    """A model at OpenAI, or at any server with `/chat/completions`."""

    provider = "openai"
    default_url = "https://api.openai.com/v1"
    path = "/chat/completions"
    optional_parts: ClassVar[Mapping[str, str]] = {
        "response_format": "response.?format|schema|structured.output|grammar|json.mode",
        "reasoning_effort": "reasoning|thinking",
        "max_completion_tokens": "max_completion_tokens",
        "max_tokens": "max_tokens",
        "images": "image|vision|multi.?modal|content.*string",
        "the system role": "system.{0,20}(role|message|prompt)|(role|support).{0,30}system",
    }

    def endpoint(self, base_url: str, api_key: str | None) -> Endpoint:
        credentials = {"authorization": f"Bearer {api_key}"} if api_key else {}
        return Endpoint("openai.AsyncOpenAI", base_url, api_key=api_key, credentials=credentials)

    def write(self, question: Question, without: Set[str]) -> dict[str, Any]:
        messages = question.messages(None if "images" in without else _image_part)
        if "the system role" in without:
            opening = [("user", question.system), ("assistant", "Understood.")]
        else:
            opening = [("system", question.system)]
        messages[:0] = ({"role": role, "content": text} for role, text in opening)
        schema = {"name": question.schema_name, "strict": True, "schema": self.schema(question)}
        cap = "max_tokens" if "max_completion_tokens" in without else "max_completion_tokens"
        optional = {
            "response_format": {"type": "json_schema", "json_schema": schema},
            "reasoning_effort": self._reasoning_effort,
            cap: self._max_tokens,
        }
        wanted = {key: value for key, value in optional.items() if value and key not in without}
        return {"model": self.model, "messages": messages, **wanted}

    def read_usage(self, usage: Mapping[str, Any]) -> Usage:
        return Usage(count(usage, "prompt_tokens"), count(usage, "completion_tokens"))

    def read_answer(self, response: Mapping[str, Any]) -> str:
        choice = next(iter(objects(response.get("choices"))), {})
        message, ending = member(choice, "message"), choice.get("finish_reason")
        if ending == "length":
            raise self.cut_off()
        if ending == "content_filter" or message.get("refusal"):
            raise self.declined()
        if ending == "error" or not message:
            raise self.no_completion()
        calls = [member(call, "function") for call in objects(message.get("tool_calls"))]
        arguments = [call.get("arguments") for call in calls]
        texts = [item if isinstance(item, str) else json.dumps(item) for item in arguments]
        return "\n".join(texts) or text_of(message.get("content"))


def _image_part(image: File) -> dict[str, Any]:
    url = f"data:{image.content_type};base64,{b64encode(image.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
