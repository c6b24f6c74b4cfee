"""The embedded participant and its configuration keys."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import trio
from attrs import field, frozen

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.kernel import plain_exceptions
from nunchi_actors.models.checking import check_participant
from nunchi_actors.ports import Action, Finding, Say, Setup, Turn, Usage, validators
from nunchi_actors.processes import PROXY_NAMES, allowed_environment

from .transcript import chat_for, spoken
from .worker import Worker, download, locate

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_DEFAULT_MAX_TOKENS = 128
_VARIABLES = ("HF_*", "XDG_CACHE_HOME", "PYTHONPATH", "RAYON_NUM_THREADS", *PROXY_NAMES)


class EmbeddedParticipant:
    """Answers whenever it is woken by a message: a model this small cannot judge when to speak.

    `model` is a name on Hugging Face or a folder. It stays loaded while `serve` runs.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        max_tokens: int = _DEFAULT_MAX_TOKENS,
        env: Mapping[str, str] | None = None,
    ) -> None:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ConfigError(
                "the embedded model needs an extra that is not installed: install "
                "'nunchi-trio[embedded]', or name another model, as in --model openai:NAME"
            )
        self._model = os.fspath(model)
        self._max_tokens = max_tokens
        self._env = allowed_environment(os.environ, _VARIABLES) if env is None else env
        self._folder: str | None = None
        self._one_at_a_time = trio.Lock()
        self._home: trio.Nursery | None = None
        self._worker: Worker | None = None

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Download before starting, so that no turn's time-out has to cover that."""
        folder = await self._fetch()
        async with trio.open_nursery() as home:
            self._home = home
            try:
                self._resident(home, folder)
                task_status.started()
                await trio.sleep_forever()
            finally:
                if self._home is home:
                    self._home = None

    async def __call__(self, turn: Turn) -> Action | None:
        if not (chat := chat_for(turn)):
            return turn.draft
        async with self._one_at_a_time:
            answer = await self._ask({"messages": chat, "max_tokens": self._max_tokens})
        turn.spend(Usage(*answer["usage"]))
        if text := spoken(answer["text"], turn.wake, finished=answer["finished"]):
            return Say(text)
        raise BackendError("malformed-output", "the embedded model's answer was empty")

    async def _ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        folder = await self._fetch()
        if self._home is not None:
            return await self._resident(self._home, folder).ask(request)
        worker = Worker(folder, self._env)
        with plain_exceptions():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(worker.run)
                answer = await worker.ask(request)
                nursery.cancel_scope.cancel()
        return answer

    def _resident(self, home: trio.Nursery, folder: str) -> Worker:
        if self._worker is None or self._worker.has_ended:
            self._worker = Worker(folder, self._env)
            home.start_soon(self._worker.run)
        return self._worker

    async def _fetch(self) -> str:
        self._folder = self._folder or await locate(self._model, self._env)
        self._folder = self._folder or await download(self._model, self._env)
        return self._folder


@frozen(kw_only=True)
class EmbeddedSettings:
    model: str = field(default=DEFAULT_MODEL, validator=validators.name)
    max_tokens: int = field(default=_DEFAULT_MAX_TOKENS, validator=validators.at_least(1))

    def build(self, setup: Setup, agent_id: str) -> EmbeddedParticipant:
        model, env = self._source(setup), self._env(setup)
        return EmbeddedParticipant(model, max_tokens=self.max_tokens, env=env)

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        subject = f"embedded model {self.model}"
        with suppress(BackendError, ConfigError):  # The full check reports these.
            self.build(setup, agent_id)
            if not await locate(self._source(setup), self._env(setup)):
                return [Finding("warning", subject, "not downloaded yet", "`run` downloads it.")]
        remedy = "Install the embedded extra, and name a chat model with safetensors weights."
        return await check_participant(
            lambda: self.build(setup, agent_id), agent_id, subject, remedy
        )

    def _source(self, setup: Setup) -> str:
        folder = Path(setup.base_directory, os.path.expanduser(self.model))
        if folder.is_dir():
            return str(folder)
        if self.model.startswith((".", "/", "~")):
            raise ConfigError(f"the model folder {folder} does not exist")
        return self.model

    def _env(self, setup: Setup) -> dict[str, str]:
        return allowed_environment(setup.environ, _VARIABLES, secrets=setup.transport_secrets)
