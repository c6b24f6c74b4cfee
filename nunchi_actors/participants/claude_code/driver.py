"""Running `claude -p` for one answer."""

import json
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import frozen

from nunchi_actors.models.anthropic_chat import image_block
from nunchi_actors.models.dialogue import Spend
from nunchi_actors.models.extraction import Answer
from nunchi_actors.models.payloads import printed_objects
from nunchi_actors.participants.agent_cli.driver import Credential
from nunchi_actors.participants.agent_cli.files import entries, remove
from nunchi_actors.participants.agent_cli.program import AgentProgram
from nunchi_actors.participants.agent_cli.questions import Question
from nunchi_actors.processes import Completed
from nunchi_actors.processes.sandbox import Ledger
from nunchi_actors.rules.text import storable

from . import isolation
from .results import read_result
from .transcripts import Transcripts, remove_dead_registrations


@frozen
class ClaudeCode:
    program: AgentProgram
    model: str | None
    effort: str | None

    @property
    def sessions(self) -> Transcripts:
        return Transcripts(self.program)

    def model_choice(self) -> Mapping[str, str | None]:
        variables = {
            name: value
            for name, value in self.program.environment.variables.items()
            if any(fnmatchcase(name, pattern) for pattern in isolation.MODEL_VARIABLES)
        }
        return {"claude-code": self.model, **variables}

    def offers_tools(self) -> bool:
        flags = self._flags()
        return flags.get("--tools") != ("",) or "--strict-mcp-config" not in flags

    async def ask(self, question: Question, spend: Spend) -> Answer:
        with self.program.scratch() as scratch:
            arguments = self._arguments(question, scratch)
            completed = await self._run(arguments, scratch, _input(question), question.ledger)
        return read_result(completed, question, self.program, spend)

    async def credential(self) -> Credential:
        home = self.program.login_directory
        with self.program.scratch() as scratch:
            # The program cannot tell "never set up" from "logged out", and asking sets it up.
            untouched = not entries(home)
            try:
                completed = await self._run(["auth", "status"], scratch)
            finally:
                if untouched:
                    remove(home / ".claude.json")
                    remove(home / "backups")
        match printed_objects(completed.stdout):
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
        home = self.program.login_directory
        env = {
            **isolation.VARIABLES,
            "CLAUDE_CONFIG_DIR": str(home),
            "CLAUDE_CODE_PLUGIN_CACHE_DIR": str(scratch / "plugins"),  # It strews files there.
        }
        try:
            return await self.program.run(arguments, scratch, env, stdin, ledger=ledger)
        finally:
            remove_dead_registrations(home)


def _input(question: Question) -> str:
    if not question.images:
        return question.prompt()
    content = [{"type": "text", "text": question.prompt()}, *map(image_block, question.images)]
    return json.dumps({"type": "user", "message": {"role": "user", "content": content}}) + "\n"
