"""Running `codex exec` for one answer.

Each run has a home of its own, which goes with it. Codex keeps copies of the conversation in
databases there, and would read an AGENTS.md there. Only the login and the session are linked in.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import define, field

from nunchi_actors.models.dialogue import Spend
from nunchi_actors.models.extraction import Answer
from nunchi_actors.participants.agent_cli.driver import RETRIES, Credential
from nunchi_actors.participants.agent_cli.files import entries
from nunchi_actors.participants.agent_cli.program import AgentProgram
from nunchi_actors.participants.agent_cli.questions import Question
from nunchi_actors.processes import Completed
from nunchi_actors.rules.text import storable

from . import isolation
from .events import read_events
from .threads import Threads


@define(eq=False)
class Codex:
    program: AgentProgram
    model: str | None
    effort: str | None
    _catalog_entry: Mapping[str, Any] | None = field(default=None, init=False, repr=False)

    @property
    def sessions(self) -> Threads:
        return Threads(self.program.directory / "sessions")

    def model_choice(self) -> Mapping[str, str | None]:
        return {"codex": self.model}

    def offers_tools(self) -> bool:
        config = self._config()
        features = (config.get(f"features.{name}", True) for name in isolation.TOOL_FEATURES)
        return any(features) or config.get("web_search") != "disabled"

    async def ask(self, question: Question, spend: Spend) -> Answer:
        session_id, entry = question.session_id, await self._entry()
        with self.program.scratch() as scratch:
            home = self._make_home(scratch)
            parent, command, writable = None, ["exec", "--ephemeral"], []
            if session_id is not None:
                parent = self.sessions.create(session_id, question.parent_id)
                writable = [self.sessions.rollouts(session_id)]
                (home / "sessions").symlink_to(writable[0])
                command = ["exec", "resume", parent.id] if parent else ["exec"]
            completed = await self.program.run(
                [*command, *self._arguments(question, entry, scratch), "-"],
                scratch,
                {"CODEX_HOME": str(home)},
                question.prompt(),
                ledger=question.ledger,
                writable=writable,
            )
            thread, answer = read_events(completed, parent, self.program, spend)
            if session_id is not None:
                self.sessions.finish(session_id, thread)
        return answer

    async def credential(self) -> Credential:
        completed = await self._command("login", "status")
        if completed.returncode and "Not logged in" not in completed.stderr_tail:
            raise completed.failure("`codex login status`")
        if completed.returncode == 0 or self._key_variable():  # The status ignores a key.
            return "authenticated"
        return "logged-out" if entries(self.program.login_directory) else "absent"

    def _key_variable(self) -> str | None:
        return next(filter(self.program.environment.variables.get, isolation.KEY_VARIABLES), None)

    def _config(self) -> dict[str, object]:
        config = dict(isolation.CONFIG)
        if self.effort:
            config["model_reasoning_effort"] = self.effort
        key, url = self._key_variable(), self.program.environment.variables.get("OPENAI_BASE_URL")
        if key or url:
            provider = {
                "name": "nunchi",
                "base_url": url or isolation.OPENAI_URL,
                "wire_api": "responses",
                "request_max_retries": RETRIES,
                "stream_max_retries": 0,
                **({"env_key": key} if key else {"requires_openai_auth": True}),
            }
            config["model_provider"] = "nunchi"
            config |= {f"model_providers.nunchi.{name}": value for name, value in provider.items()}
        return config

    def _arguments(self, question: Question, entry: Mapping[str, Any], scratch: Path) -> list[str]:
        def written(name: str, content: str | bytes) -> str:
            data = content if isinstance(content, bytes) else storable(content).encode()
            (scratch / name).write_bytes(data)
            return str(scratch / name)

        catalog = json.dumps({"models": [entry]})
        config = self._config() | {
            "model": self.model or entry.get("slug"),
            "model_catalog_json": written("catalog.json", catalog),
            "model_instructions_file": written("instructions.md", question.system),
        }
        arguments = list(isolation.FLAGS)
        for number, image in enumerate(question.images):
            name = f"image-{number}.{image.content_type.removeprefix('image/')}"
            arguments += ["--image", written(name, image.data)]
        for key, value in config.items():  # As JSON, a flag, number or string is also TOML.
            arguments += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]
        schema = json.dumps(question.schema(strict=True))
        return [*arguments, "--output-schema", written("schema.json", schema)]

    def _make_home(self, scratch: Path) -> Path:
        home = scratch / "home"
        home.mkdir()
        # Codex writes a refreshed token through the link.
        (home / "auth.json").symlink_to(self.program.login_directory / "auth.json")
        return home

    async def _entry(self) -> Mapping[str, Any]:
        if self._catalog_entry is None:
            catalog = await self._command("debug", "models", "--bundled")
            self._catalog_entry = isolation.catalog_entry(catalog, self.model)
        return self._catalog_entry

    async def _command(self, *arguments: str, stdin: str = "") -> Completed:
        with self.program.scratch() as scratch:
            env = {"CODEX_HOME": str(self._make_home(scratch))}
            return await self.program.run(arguments, scratch, env, stdin)
