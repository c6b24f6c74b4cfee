"""Starts a coding agent's program, with its own directories and a scrubbed environment."""

import hashlib
import logging
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from attrs import evolve, field, frozen

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.ports import Setup
from nunchi_actors.processes import (
    PROXY_NAMES,
    Completed,
    Launcher,
    allowed_environment,
    holds_token,
    run_program,
    secret_values,
    without_secrets,
)
from nunchi_actors.processes.sandbox import Address, Ledger, Sandbox
from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import shorten, visible

from .files import empty_unless_in_use, in_use, make_private, remove

Role = Literal["participant", "attention"]

_MAX_OUTPUT_BYTES = 16 * 1024 * 1024  # Codex's model catalog alone is a megabyte.
_QUOTED_CHARACTERS = 300


@frozen(kw_only=True)
class Product:
    """The names and variables in which Claude Code and Codex differ."""

    kind: str
    title: str
    npm_package: str
    home_variable: str
    login_arguments: tuple[str, ...]
    key_variables: tuple[str, ...]  # Each overrides a login. `api_key_env` fills the first.
    base_url_variable: str
    passed_variables: tuple[str, ...]  # Names or patterns, beyond the basics and the proxies.
    # Under `llm_only`: its provider, from the environment and the login directory, and the files
    # outside its installation that it reads, as absolute paths or as variables that hold one.
    provider_urls: Callable[[Mapping[str, str], Path], Sequence[str]]
    system_files: tuple[str, ...]


@frozen
class Environment:
    """The variables that a program gets: its provider's, and nobody else's secrets."""

    variables: Mapping[str, str] = field(repr=False)
    withheld: tuple[str, ...]  # On the allowlist, but the key of another back end.
    key_source: str | None  # The operator's variable, if a key takes the login's place.

    @property
    def secrets(self) -> list[str]:
        headers = self.variables.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
        values = [line.partition(":")[2].strip() for line in headers]
        bare = [value.removeprefix("Bearer ") for value in values]
        return [*secret_values(self.variables), *values, *bare]


def environment_for(
    product: Product,
    setup: Setup,
    *,
    extra_names: Sequence[str],
    api_key_env: str | None,
    base_url: str | None,
) -> Environment:
    """Select the program's variables. Raises `ConfigError` if one holds a transport's secret."""
    names = (*product.passed_variables, *PROXY_NAMES, *extra_names)
    _refuse_transport_secrets(product, (*names, *filter(None, [api_key_env])), setup)
    variables = allowed_environment(setup.environ, names, secrets=setup.transport_secrets)
    others = setup.model_secrets - {api_key_env, *extra_names}
    withheld = tuple(sorted(others & variables.keys()))
    for name in withheld:
        del variables[name]
    if api_key_env and (key := setup.environ.get(api_key_env, "").strip()):
        variables[product.key_variables[0]] = key
    if base_url:
        variables[product.base_url_variable] = base_url
    keys = [name for name in product.key_variables if variables.get(name)]
    return Environment(variables, withheld, (api_key_env or " and ".join(keys)) if keys else None)


def _refuse_transport_secrets(product: Product, names: Sequence[str], setup: Setup) -> None:
    """With the transport's secret, a program could post without passing the commit point."""
    candidates = dict.fromkeys(setup.transport_secrets, "") | dict(setup.environ)
    passing = allowed_environment(candidates, names)
    for secret in sorted(setup.transport_secrets):
        for name, value in passing.items():
            if name == secret or holds_token(value, candidates[secret].strip()):
                raise ConfigError(
                    f"{name} holds the transport's secret and would reach {product.title}, which "
                    "could then post on its own; keep the secret in a variable that is not passed"
                )


@frozen(kw_only=True)
class AgentProgram:
    """One agent's use of a program, as its participant or as its attention."""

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
        """The agent's name in paths, where its id may be illegal or clash by case."""
        return hashlib.sha256(self.agent_id.encode()).hexdigest()[:12]

    @property
    def login_directory(self) -> Path:
        """Where the login is kept. All agents of a state directory share it."""
        return self.state_directory / f"{self.product.kind}-participant-config"

    @property
    def directory(self) -> Path:
        return self.state_directory / f"{self.product.kind}-agents" / self.agent_key

    @property
    def working_directory(self) -> Path:
        return self.directory / "work"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Make a directory for one run of the program, and remove it afterwards."""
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
        """Return the program's words as one short line for an error, without secrets."""
        text = without_secrets(strip_reasoning(text), self.environment.secrets)
        return shorten(visible(" ".join(text.split())), _QUOTED_CHARACTERS)

    def login_remedy(self) -> str:
        home = f"{self.product.home_variable}={shlex.quote(str(self.login_directory))}"
        command = shlex.join([self.executable, *self.product.login_arguments])
        instead = f"replace the key in {self.environment.key_source}, or remove it and "
        return f"{instead if self.environment.key_source else ''}log it in with: {home} {command}"
