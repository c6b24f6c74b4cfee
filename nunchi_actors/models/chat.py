"""What all chat providers share: the question, the token count, and servers that refuse parts."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, ClassVar

import trio
from attrs import frozen

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.ports import File, Usage
from nunchi_actors.rules.text import visible

from .dialogue import Round, Spend
from .endpoint import Endpoint, url_problem
from .payloads import member
from .prompts import user_message
from .refusals import Refusal
from .schemas import Schema

logger = logging.getLogger(__name__)

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@frozen(kw_only=True)
class Question:
    """All that one request puts to a model, in no provider's form."""

    system: str
    data: Mapping[str, Any]
    schema_name: str
    schema_for: Callable[..., Schema]  # One of the functions in `schemas`.
    event_ids: Sequence[str]
    rounds: Sequence[Round] = ()
    images: Sequence[File] = ()

    def messages(self, image_part: Callable[[File], Any] | None) -> list[dict[str, Any]]:
        """The conversation after the system prompt, in the form that both APIs take."""
        content: Any = user_message(self.data)
        if image_part and self.images:
            content = [{"type": "text", "text": content}]
            for image in self.images:
                label = user_message({"image": {"event_id": image.event_id, "name": image.name}})
                content += [{"type": "text", "text": label}, image_part(image)]
        messages = [{"role": "user", "content": content}]
        for earlier in self.rounds:
            messages.append({"role": "assistant", "content": earlier.answer})
            messages.append({"role": "user", "content": user_message(earlier.reply)})
        return messages


class ChatModel(ABC):
    """A model behind an HTTP API. A subclass writes the request and reads the response."""

    provider: ClassVar[str]
    default_url: ClassVar[str]
    path: ClassVar[str]
    # The parts of a request that we can do without, and how a server names each when it refuses.
    optional_parts: ClassVar[Mapping[str, str]]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        max_tokens: int | None = None,
        reasoning_effort: str | None = None,
    ) -> None:
        """Describe the model. It sends only `api_key`, and reads no key from the environment."""
        base_url = self.default_url if base_url is None else base_url
        if problem := url_problem(base_url):
            raise ConfigError(f"base_url {problem}")
        if api_key and not _fits_a_header(api_key):
            raise ConfigError("the API key holds a line break or another stray character")
        self.model = model
        self._max_tokens = max_tokens
        self._reasoning_effort = reasoning_effort
        # The SDKs would put the path after the query.
        base_url, mark, query = base_url.partition("#")[0].partition("?")
        self._target = self.path + mark + query
        self._endpoint = self.endpoint(base_url.rstrip("/").removesuffix(self.path), api_key)
        self._refused: set[str] = set()

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        await self._endpoint.serve(task_status=task_status)

    async def ask(self, question: Question, spend: Spend) -> str:
        """The model's answer as text. `spend` hears of its tokens even if it is unusable."""
        without = self._refused | (set() if question.images else {"images"})
        body = self.write(question, without)
        while isinstance(response := await self._endpoint.post(self._target, body), Refusal):
            for part, pattern in self.optional_parts.items():
                if response.names(pattern) and self.write(question, without | {part}) != body:
                    without.add(part)
                    break
            else:
                raise response.error(self._endpoint.server)
            body = self.write(question, without)
        # Only success proves that a part was the trouble. One bad image says nothing of the next.
        for part in without - self._refused - {"images"}:
            logger.warning("%s refuses %s; asking without it from now on", self, part)
            self._refused.add(part)
        spend(self.read_usage(member(response, "usage")))
        return self.read_answer(response)

    @abstractmethod
    def endpoint(self, base_url: str, api_key: str | None) -> Endpoint: ...

    @abstractmethod
    def write(self, question: Question, without: Set[str]) -> dict[str, Any]: ...

    @abstractmethod
    def read_usage(self, usage: Mapping[str, Any]) -> Usage: ...

    @abstractmethod
    def read_answer(self, response: Mapping[str, Any]) -> str: ...

    def schema(self, question: Question) -> Schema:
        """Return the answer's schema. For a local model, which invents ids, it lists them."""
        if not self._endpoint.is_local:
            return question.schema_for()
        pages = [earlier.reply["page"] for earlier in question.rounds if "page" in earlier.reply]
        paged_ids = [event["id"] for page in pages for event in page["events"]]
        return question.schema_for(event_ids=[*question.event_ids, *paged_ids])

    def cut_off(self) -> BackendError:
        """Return the error for an answer that hit the cap. If it parses, it may be a draft."""
        remedy = "raise max_tokens or lower reasoning_effort"
        return BackendError("cut-off", f"{self} ran out of tokens before it finished; {remedy}")

    def declined(self) -> BackendError:
        return BackendError("declined", f"{self} declined to answer")

    def no_completion(self) -> BackendError:
        return BackendError("provider-error", f"{self} returned no finished completion")

    def __str__(self) -> str:
        return f"{visible(self.model)} at {self._endpoint.server}"


def _fits_a_header(key: str) -> bool:
    return key.isascii() and key.isprintable() and key == key.strip()
