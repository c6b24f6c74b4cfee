"""Anthropic's Messages API."""

import json
from base64 import b64encode
from collections.abc import Mapping, Set
from typing import Any, ClassVar

from nunchi_actors.ports import File, Usage

from .chat import ChatModel, Question, check_address, count, objects, text_of
from .endpoint import Endpoint

_DEFAULT_MAX_TOKENS = 8192  # The API demands a cap, and thinking counts against it.


class AnthropicChat(ChatModel):
    """Sends only the key that it is given, and reads none from the environment."""

    provider = "anthropic"
    default_url = "https://api.anthropic.com"
    path = "/v1/messages"
    optional_parts: ClassVar[Mapping[str, str]] = {
        "effort": r"effort|output_config(?!\.format)",
        "structured output": "output.?(config|format)|schema|structured.output|grammar",
        "cache_control": "cache_control|caching",
        "images": "image|vision|multi.?modal",
    }

    def __init__(
        self,
        model: str,
        *,
        base_url: str = default_url,
        api_key: str | None = None,
        max_tokens: int | None = None,
        reasoning_effort: str | None = None,
    ) -> None:
        check_address(base_url, api_key)
        base_url = base_url.rstrip("/").removesuffix(self.path).removesuffix("/v1")
        credentials = {"authorization": f"Bearer {api_key}"} if api_key else {}
        if api_key and base_url != self.default_url:  # Some compatible servers read only this.
            credentials["x-api-key"] = api_key
        endpoint = Endpoint(
            "anthropic.AsyncAnthropic",
            base_url,
            api_key=api_key,
            credentials=credentials,
            open_telemetry=False,
        )
        super().__init__(model, endpoint)
        self._max_tokens = max_tokens or _DEFAULT_MAX_TOKENS
        self._reasoning_effort = reasoning_effort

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
            "max_tokens": self._max_tokens,
            "system": [system],
            "messages": question.messages(None if "images" in without else _image_part),
            **({"output_config": output} if output else {}),
        }

    def read_usage(self, usage: Mapping[str, Any]) -> Usage:
        cached = count(usage, "cache_read_input_tokens", "cache_creation_input_tokens")
        return Usage(count(usage, "input_tokens") + cached, count(usage, "output_tokens"))

    def read_answer(self, response: Mapping[str, Any]) -> str:
        ending, content = response.get("stop_reason"), response.get("content")
        if ending in ("max_tokens", "model_context_window_exceeded"):
            raise self.cut_off()
        if ending == "refusal":
            raise self.declined()
        calls = [block for block in objects(content) if block.get("type") == "tool_use"]
        return "\n".join(json.dumps(call.get("input")) for call in calls) or text_of(content)


def _image_part(image: File) -> dict[str, Any]:
    data = b64encode(image.data).decode()
    source = {"type": "base64", "media_type": image.content_type, "data": data}
    return {"type": "image", "source": source}
