"""Anthropic's Messages API."""

import json
from base64 import b64encode
from collections.abc import Mapping, Set
from typing import Any, ClassVar

from nunchi_actors.ports import File, Usage

from .chat import ChatModel, Question
from .endpoint import Endpoint
from .payloads import count, objects, text_of

_DEFAULT_MAX_TOKENS = 8192  # The API demands a cap, and thinking counts against it.


class AnthropicChat(ChatModel):
    """A model at Anthropic, or at any server with `/v1/messages`."""

    provider = "anthropic"
    default_url = "https://api.anthropic.com"
    path = "/v1/messages"
    optional_parts: ClassVar[Mapping[str, str]] = {
        "effort": r"effort|output_config(?!\.format)",
        "structured output": "output.?(config|format)|schema|structured.output|grammar",
        "cache_control": "cache_control|caching",
        "images": "image|vision|multi.?modal",
    }

    def endpoint(self, base_url: str, api_key: str | None) -> Endpoint:
        base_url = base_url.removesuffix("/v1")
        credentials = {"authorization": f"Bearer {api_key}"} if api_key else {}
        if api_key and base_url != self.default_url:  # Some compatible servers read only this.
            credentials["x-api-key"] = api_key
        return Endpoint(
            "anthropic.AsyncAnthropic",
            base_url,
            api_key=api_key,
            credentials=credentials,
            open_telemetry=False,
        )

    def write(self, question: Question, without: Set[str]) -> dict[str, Any]:
        system: dict[str, Any] = {"type": "text", "text": question.system}
        if "cache_control" not in without:
            system["cache_control"] = {"type": "ephemeral"}
        output: dict[str, Any] = {}
        if "structured output" not in without:
            output["format"] = {"type": "json_schema", "schema": self.schema(question)}
        if self._reasoning_effort and "effort" not in without:
            output["effort"] = self._reasoning_effort
        return {
            "model": self.model,
            "max_tokens": self._max_tokens or _DEFAULT_MAX_TOKENS,
            "system": [system],
            "messages": question.messages(None if "images" in without else image_block),
            **({"output_config": output} if output else {}),
        }

    def read_usage(self, usage: Mapping[str, Any]) -> Usage:
        return usage_of(usage)

    def read_answer(self, response: Mapping[str, Any]) -> str:
        ending, content = response.get("stop_reason"), response.get("content")
        if ending in ("max_tokens", "model_context_window_exceeded"):
            raise self.cut_off()
        if ending == "refusal":
            raise self.declined()
        if content is None and ending is None:
            raise self.no_completion()
        calls = [block for block in objects(content) if block.get("type") == "tool_use"]
        return "\n".join(json.dumps(call.get("input")) for call in calls) or text_of(content)


def usage_of(usage: Mapping[str, Any]) -> Usage:
    """Read Anthropic's token counts. Cached tokens count as input."""
    cached = count(usage, "cache_read_input_tokens", "cache_creation_input_tokens")
    return Usage(count(usage, "input_tokens") + cached, count(usage, "output_tokens"))


def image_block(image: File) -> dict[str, Any]:
    """Return the image as a content block of a message."""
    data = b64encode(image.data).decode()
    source = {"type": "base64", "media_type": image.content_type, "data": data}
    return {"type": "image", "source": source}
