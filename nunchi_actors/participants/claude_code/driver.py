"""Running `claude -p` for one answer."""

import base64
import json
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import frozen

from nunchi_actors.models.extraction import Answer
from nunchi_actors.participants.agent_cli.confinement import Confinement
from nunchi_actors.participants.agent_cli.driver import Credential, Question, Spend
from nunchi_actors.participants.agent_cli.files import entries, remove
from nunchi_actors.participants.agent_cli.output import objects
from nunchi_actors.processes import Completed
from nunchi_actors.processes.sandbox import Ledger
from nunchi_actors.rules.text import storable

from . import isolation
from .results import read_result
from .transcripts import Transcripts, remove_dead_registrations


@frozen
class ClaudeCode:
    confinement: Confinement
    model: str | None
    effort: str | None

    @property
    def sessions(self) -> Transcripts:
        return Transcripts(self.confinement)

    def model_choice(self) -> Mapping[str, str | None]:
        variables = {
            name: value
            for name, value in self.confinement.environment.items()
            if any(fnmatchcase(name, pattern) for pattern in isolation.MODEL_VARIABLES)
        }
        return {"claude-code": self.model, **variables}

    def offers_tools(self) -> bool:
        flags = self._flags()
        return flags.get("--tools") != ("",) or "--strict-mcp-config" not in flags

    async def ask(self, question: Question, spend: Spend) -> Answer:
        with self.confinement.scratch() as scratch:
            arguments = self._arguments(question, scratch)
            completed = await self._run(arguments, scratch, _input(question), question.ledger)
        return read_result(completed, question, self.confinement, spend)

    async def credential(self) -> Credential:
        home = self.confinement.login_directory
        with self.confinement.scratch() as scratch:
            # The program cannot tell "never set up" from "logged out", and asking sets it up.
            untouched = not entries(home)
            try:
                completed = await self._run(["auth", "status"], scratch)
            finally:
                if untouched:
                    remove(home / ".claude.json")
                    remove(home / "backups")
        match objects(completed.stdout):
            case [{"loggedIn": True}]:
                return "authenticated"
            case [{"loggedIn": False}]:
                return "absent" if untouched else "logged-out"
        raise completed.failure("`claude auth status` gave no answer, and")

    def _flags(self) -> dict[str, tuple[str, ...]]:
        chosen = {"--model": self.model, "--effort": self.effort}
        return {**isolation.FLAGS, **{flag: (value,) for flag, value in chosen.items() if value}}

    def _arguments(self, question: Question, scratch: Path) -> list[str]:
        system_file = scratch / "system-prompt.md"
        system_file.write_text(storable(question.system), encoding="utf-8")
        arguments = ["-p", "--output-format", "stream-json" if question.images else "json"]
        if question.images:
            arguments += ["--input-format", "stream-json", "--verbose"]
        for flag, values in self._flags().items():
            arguments += [flag, *values]
        arguments += ["--system-prompt-file", str(system_file)]
        arguments += ["--json-schema", json.dumps(question.schema(strict=False))]
        if question.session_id is None:
            return [*arguments, "--no-session-persistence"]
        if question.parent_id is not None:
            arguments += ["--resume", question.parent_id, "--fork-session"]
        return [*arguments, "--session-id", question.session_id]

    async def _run(
        self, arguments: Sequence[str], scratch: Path, stdin: str = "", ledger: Ledger | None = None
    ) -> Completed:
        home = self.confinement.login_directory
        env = {
            **isolation.VARIABLES,
            "CLAUDE_CONFIG_DIR": str(home),
            "CLAUDE_CODE_PLUGIN_CACHE_DIR": str(scratch / "plugins"),  # It strews files there.
        }
        try:
            return await self.confinement.run(arguments, scratch, env, stdin, ledger=ledger)
        finally:
            remove_dead_registrations(home)


def _input(question: Question) -> str:
    if not question.images:
        return question.prompt()
    content: list[object] = [{"type": "text", "text": question.prompt()}]
    for image in question.images:
        data = base64.b64encode(image.data).decode()
        source = {"type": "base64", "media_type": image.content_type, "data": data}
        content.append({"type": "image", "source": source})
    return json.dumps({"type": "user", "message": {"role": "user", "content": content}}) + "\n"
