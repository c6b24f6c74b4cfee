"""A program that stands in for a model: one JSON object in, one out, and a new run each time."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from nunchi_actors.errors import ConfigError
from nunchi_actors.processes import DIRECT, Launcher, Wrapper, allowed_environment, run_program
from nunchi_actors.rules.text import visible

from .dialogue import Round


class Command:
    """`env` is the program's whole environment. By default it has only the basic variables."""

    def __init__(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        launcher: Launcher = DIRECT,
    ) -> None:
        if isinstance(argv, str) or not argv:
            raise ConfigError('argv must list a program and its arguments, as in ["./my-agent"]')
        self._argv = [os.fspath(argument) for argument in argv]
        self._env = allowed_environment(os.environ) if env is None else env
        self._cwd = cwd
        self._launcher = launcher
        self.name = visible(Path(self._argv[0]).name)  # Arguments may hold secrets.

    async def ask(
        self,
        data: Mapping[str, Any],
        rounds: Sequence[Round],
        *,
        label: str,
        wrapper: Wrapper | None = None,
    ) -> str:
        """The program keeps nothing between runs, so each is given all the pages so far."""
        question = dict(data)
        for earlier in rounds:
            question.pop("correction", None)
            question |= earlier.reply
            if page := question.pop("page", None):
                question["pages"] = [*question.get("pages", ()), page]
        completed = await run_program(
            self._argv,
            stdin=json.dumps(question, ensure_ascii=False).encode(errors="replace") + b"\n",
            env=self._env,
            cwd=self._cwd,
            label=f"{label} ({self.name})",
            launcher=evolve(self._launcher, wrapper=wrapper) if wrapper else self._launcher,
        )
        return completed.stdout.decode(errors="replace")
