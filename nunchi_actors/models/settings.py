"""The configuration keys of the `openai`, `anthropic` and `command` kinds, and their attention."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import urlsplit

from attrs import field, frozen
from attrs.validators import optional

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import Finding, Setup, validators
from nunchi_actors.processes import DIRECT, Launcher, allowed_environment

from .anthropic_chat import AnthropicChat
from .attention import ChatAttention, CommandAttention
from .chat import ChatModel
from .checking import check_attention
from .command import Command
from .endpoint import is_local, url_problem
from .openai_chat import OpenAIChat

logger = logging.getLogger(__name__)

_optional_name = optional(validators.name)


def _base_url(_settings: Any, _attribute: Any, url: str) -> None:
    if problem := url_problem(url):
        raise ValueError(f"base_url {problem}")


@frozen(kw_only=True)
class ChatKeys:
    """The keys of a chat model, for attention and for a participant."""

    api: ClassVar[type[ChatModel]]

    model: str = field(validator=validators.name)
    base_url: str | None = field(default=None, validator=optional(_base_url))
    api_key_env: str | None = field(default=None, validator=_optional_name)
    max_tokens: int | None = field(default=None, validator=optional(validators.at_least(1)))
    reasoning_effort: str | None = field(default=None, validator=_optional_name)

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
        if variable in setup.transport_secrets:
            raise ConfigError(f"{variable} is a transport's secret, and must not go to a model")
        return self.api(
            self.model,
            base_url=self.base_url,
            api_key=setup.secret(variable) if variable else None,
            max_tokens=self.max_tokens,
            reasoning_effort=self.reasoning_effort,
        )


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
        return await check_attention(lambda: self.build(setup, agent_id), agent_id, subject)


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
