"""One agent's program: the directories that it gets, and the one place where it is started."""

import hashlib
import logging
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from attrs import evolve, frozen

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.processes import (
    Completed,
    Launcher,
    run_program,
    without_secrets,
)
from nunchi_actors.processes.sandbox import Address, Ledger, Sandbox
from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import shorten, visible

from .environment import Environment
from .files import empty_unless_in_use, in_use, make_private, remove
from .product import Product

Role = Literal["participant", "attention"]

_MAX_OUTPUT_BYTES = 16 * 1024 * 1024  # Codex's model catalog alone is a megabyte.
_QUOTED_CHARACTERS = 300


@frozen(kw_only=True)
class AgentProgram:
    product: Product
    agent_id: str
    role: Role
    executable: str
    environment: Environment
    state_directory: Path
    launcher: Launcher
    sandbox: Sandbox | None

    @property
    def agent_key(self) -> str:
        """Stands for the agent in file names, where its id may be illegal or clash by case."""
        return hashlib.sha256(self.agent_id.encode()).hexdigest()[:12]

    @property
    def login_directory(self) -> Path:
        """Shared by all agents of this state directory, so that one login serves them."""
        return self.state_directory / f"{self.product.kind}-participant-config"

    @property
    def directory(self) -> Path:
        return self.state_directory / f"{self.product.kind}-agents" / self.agent_key

    @property
    def working_directory(self) -> Path:
        return self.directory / "work"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A directory for one run of the program."""
        try:
            for directory in (self.login_directory, self.working_directory, self._runs):
                make_private(directory)
            with in_use(self._runs):
                scratch = Path(tempfile.mkdtemp(dir=self._runs))
                try:
                    yield scratch
                finally:
                    remove(scratch)
        except OSError as error:
            detail = f"the files of {self.product.title} cannot be used: {error}"
            raise BackendError("storage-failed", visible(detail)) from None

    def clear_scratch(self) -> None:
        """Remove what a killed process has left. `scenes` and `replay` may start beside `run`."""
        empty_unless_in_use(self._runs)

    @property
    def _runs(self) -> Path:
        return self.directory / f"{self.role}-runs"

    def provider_addresses(self) -> set[Address]:
        try:
            urls = self.product.provider_urls(self.environment.variables, self.login_directory)
            return set(map(Address.of_url, urls))
        except ValueError:
            raise ConfigError(f"the provider's URL for {self.product.title} is not valid") from None

    async def run(
        self,
        arguments: Sequence[str],
        scratch: Path,
        env: Mapping[str, str],
        stdin: str = "",
        *,
        ledger: Ledger | None = None,
        writable: Sequence[Path] = (),
    ) -> Completed:
        """Run the program to its end. No argument may hold text from the room."""
        launcher = self.launcher
        if self.sandbox:
            files = (
                self.environment.variables.get(name, name) for name in self.product.system_files
            )
            wrapper = self.sandbox.wrapper(
                ledger,
                provider=self.provider_addresses(),
                readable=[Path(file) for file in files if file.startswith("/")],
                own=(self.login_directory, scratch, *writable),
            )
            launcher = evolve(launcher, wrapper=wrapper)
        return await run_program(
            [self.executable, *arguments],
            stdin=stdin.encode(),
            env={**self.environment.variables, **env, "TMPDIR": str(scratch)},
            cwd=self.working_directory,
            label=self.product.title,
            check=False,
            launcher=launcher,
            max_output_bytes=_MAX_OUTPUT_BYTES,
            stderr_level=logging.DEBUG,
        )

    def quoted(self, text: str) -> str:
        """The program's words, made fit for an error."""
        text = without_secrets(strip_reasoning(text), self.environment.secrets)
        return shorten(visible(" ".join(text.split())), _QUOTED_CHARACTERS)

    def login_remedy(self) -> str:
        home = f"{self.product.home_variable}={shlex.quote(str(self.login_directory))}"
        command = shlex.join([self.executable, *self.product.login_arguments])
        instead = f"replace the key in {self.environment.key_source}, or remove it and "
        return f"{instead if self.environment.key_source else ''}log it in with: {home} {command}"
