"""The configuration keys of the `openai`, `anthropic` and `command` kinds, and their attention."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import urlsplit

from attrs import evolve, field, frozen
from attrs.validators import optional

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import Finding, Setup, validators
from nunchi_actors.processes import DIRECT, Launcher, allowed_environment

from .anthropic_chat import AnthropicChat
from .attention import ChatAttention, CommandAttention
from .chat import DEFAULT_MAX_CONCURRENT, ChatModel, body_problem, headers_problem
from .checking import Attempt, check_attention, check_chat_model, try_attention
from .command import Command
from .context import SMALLEST_CONTEXT_TOKENS
from .endpoint import is_local, url_problem
from .openai_chat import OpenAIChat
from .retries import DEFAULT_MAX_RETRIES

logger = logging.getLogger(__name__)

_optional_name = optional(validators.name)


def _free_of(find_problem: Callable[[Any], str | None]) -> validators.Validator:
    def validate(_settings: Any, attribute: Any, value: Any) -> None:
        if problem := find_problem(value):
            raise ValueError(f"{attribute.name} {problem}")

    return validate


def _variables_problem(headers: Mapping[str, str]) -> str | None:
    # In capitals, because many a key would pass for a name, and an error quotes the name.
    if not all(re.fullmatch("[A-Z_][A-Z0-9_]*", name) for name in headers.values()):
        return "must give each header a variable's name, in capitals, and not its value"
    return headers_problem(headers)


@frozen(kw_only=True)
class ChatKeys:
    """The keys of a chat model, for attention and for a participant."""

    api: ClassVar[type[ChatModel]]

    model: str = field(validator=validators.name)
    base_url: str | None = field(default=None, validator=optional(_free_of(url_problem)))
    api_key_env: str | None = field(default=None, validator=_optional_name)
    max_tokens: int | None = field(default=None, validator=optional(validators.at_least(1)))
    reasoning_effort: str | None = field(default=None, validator=_optional_name)
    temperature: float | None = field(default=None, validator=optional(validators.not_negative))
    context_tokens: int | None = field(
        default=None, validator=optional(validators.at_least(SMALLEST_CONTEXT_TOKENS))
    )
    max_concurrent: int = field(default=DEFAULT_MAX_CONCURRENT, validator=validators.at_least(1))
    max_retries: int = field(default=DEFAULT_MAX_RETRIES, validator=validators.at_least(0))
    # Not hashed, so that the settings can be.
    headers: Mapping[str, str] = field(
        factory=dict, validator=_free_of(headers_problem), hash=False
    )
    headers_env: Mapping[str, str] = field(
        factory=dict, validator=_free_of(_variables_problem), hash=False
    )
    extra_body: Mapping[str, Any] = field(
        factory=dict, validator=_free_of(body_problem), hash=False
    )

    def key_variable(self, environ: Mapping[str, str]) -> str | None:
        """Name the variable that holds the key. A provider's own never goes to a third party."""
        url, usual = self.base_url or self.api.default_url, f"{self.api.provider.upper()}_API_KEY"
        if self.api_key_env or urlsplit(url)[:2] == urlsplit(self.api.default_url)[:2]:
            return self.api_key_env or usual
        # On this machine, Anthropic's API is mostly a proxy's, and OpenAI's a keyless server's.
        to_proxy = self.api is AnthropicChat and is_local(url)
        return usual if to_proxy and environ.get(usual, "").strip() else None

    def chat_model(self, setup: Setup) -> ChatModel:
        ignored = f"{self.api.provider.upper()}_BASE_URL"
        if self.base_url is None and setup.environ.get(ignored):
            logger.warning("%s is not read; set base_url to use that server", ignored)
        variable = self.key_variable(setup.environ)
        for taken in setup.transport_secrets & {variable, *self.headers_env.values()}:
            raise ConfigError(f"{taken} is a transport's secret, and must not go to a model")
        return self.api(
            self.model,
            base_url=self.base_url,
            api_key=setup.secret(variable) if variable else None,
            max_tokens=self.max_tokens,
            reasoning_effort=self.reasoning_effort,
            temperature=self.temperature,
            context_tokens=self.context_tokens,
            max_concurrent=self.max_concurrent,
            max_retries=self.max_retries,
            headers=self.headers,
            secret_headers={name: setup.secret(held) for name, held in self.headers_env.items()},
            extra_body=self.extra_body,
        )

    async def check_model(self, setup: Setup, subject: str, attempt: Attempt) -> list[Finding]:
        """Try the model for `doctor`, which reports a failure rather than wait for it to pass."""
        impatient = evolve(self, max_retries=min(self.max_retries, 1))
        return [await check_chat_model(lambda: impatient.chat_model(setup), subject, attempt)]


@frozen(kw_only=True)
class CommandKeys:
    """The keys of a command, for attention and for a participant."""

    argv: tuple[str, ...] = field(
        validator=validators.must_be("a program and its arguments", lambda argv: argv and argv[0])
    )
    env: tuple[str, ...] = field(default=())

    @env.validator
    def _only_names(self, _attribute: Any, names: tuple[str, ...]) -> None:
        if any("=" in name for name in names):  # Not quoted back: the value may be a secret.
            raise ValueError("env must list the names of variables, without values")

    def command(self, setup: Setup, launcher: Launcher = DIRECT) -> Command:
        env = allowed_environment(setup.environ, self.env, secrets=setup.transport_secrets)
        return Command(self.argv, env=env, cwd=setup.base_directory, launcher=launcher)


@frozen(kw_only=True)
class _ChatAttentionSettings(ChatKeys):
    name: str | None = field(default=None, validator=_optional_name)
    provider: str | None = field(default=None, validator=_optional_name)

    def build(self, setup: Setup, agent_id: str) -> ChatAttention:
        return ChatAttention(self.chat_model(setup), name=self.name, provider=self.provider)

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        subject = f"attention model {self.model}"

        async def judge(model: ChatModel, earlier: Sequence[str]) -> Finding:
            return await try_attention(ChatAttention(model), agent_id, subject, earlier)

        return await self.check_model(setup, subject, judge)


@frozen(kw_only=True)
class OpenAIAttentionSettings(_ChatAttentionSettings):
    api = OpenAIChat


@frozen(kw_only=True)
class AnthropicAttentionSettings(_ChatAttentionSettings):
    api = AnthropicChat


@frozen(kw_only=True)
class CommandAttentionSettings(CommandKeys):
    def build(self, setup: Setup, agent_id: str) -> CommandAttention:
        return CommandAttention(self.command(setup))

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        subject = f"attention command {self.argv[0]}"
        return await check_attention(lambda: self.build(setup, agent_id), agent_id, subject)
