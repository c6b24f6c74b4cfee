"""The environment and directories that a program gets, and the one place where it is started."""

import hashlib
import logging
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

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
from nunchi_actors.processes.sandbox import Address, Ledger, NetworkKeys, Sandbox
from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import shorten, visible

from .files import make_private, remove

if TYPE_CHECKING:
    from .settings import ProgramSettings

Role = Literal["participant", "attention"]

_MAX_OUTPUT_BYTES = 16 * 1024 * 1024  # Codex's model catalog alone is a megabyte.
_QUOTED_CHARACTERS = 300


@frozen(kw_only=True)
class Product:
    """The facts about a program that its confinement needs."""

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


@frozen(kw_only=True)
class Confinement:
    product: Product
    agent_id: str
    role: Role
    executable: str
    environment: Mapping[str, str] = field(repr=False)
    withheld: tuple[str, ...]  # On the allowlist, but the key of another back end.
    key_source: str | None  # The operator's variable, if a key takes the login's place.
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
            scratch = Path(tempfile.mkdtemp(dir=self._runs))
            try:
                yield scratch
            finally:
                remove(scratch)
        except OSError as error:
            detail = f"the files of {self.product.title} cannot be used: {error}"
            raise BackendError("storage-failed", visible(detail)) from None

    def clear_scratch(self) -> None:
        """Remove what a killed process has left."""
        remove(self._runs)

    @property
    def _runs(self) -> Path:
        return self.directory / f"{self.role}-runs"

    def provider(self) -> set[Address]:
        try:
            urls = self.product.provider_urls(self.environment, self.login_directory)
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
            files = (self.environment.get(name, name) for name in self.product.system_files)
            wrapper = self.sandbox.wrapper(
                ledger,
                provider=self.provider(),
                readable=[Path(file) for file in files if file.startswith("/")],
                own=(self.login_directory, scratch, *writable),
            )
            launcher = evolve(launcher, wrapper=wrapper)
        return await run_program(
            [self.executable, *arguments],
            stdin=stdin.encode(),
            env={**self.environment, **env, "TMPDIR": str(scratch)},
            cwd=self.working_directory,
            label=self.product.title,
            check=False,
            launcher=launcher,
            max_output_bytes=_MAX_OUTPUT_BYTES,
            stderr_level=logging.DEBUG,
        )

    def quoted(self, text: str) -> str:
        """The program's words, made fit for an error."""
        secrets = [
            *secret_values(self.environment),
            *_header_values(self.environment.get("ANTHROPIC_CUSTOM_HEADERS", "")),
        ]
        text = without_secrets(strip_reasoning(text), secrets)
        return shorten(visible(" ".join(text.split())), _QUOTED_CHARACTERS)

    def login_remedy(self) -> str:
        home = f"{self.product.home_variable}={shlex.quote(str(self.login_directory))}"
        command = shlex.join([self.executable, *self.product.login_arguments])
        instead = f"replace the key in {self.key_source}, or remove it and "
        return f"{instead if self.key_source else ''}log it in with: {home} {command}"


def confine(
    product: Product,
    settings: "ProgramSettings",
    setup: Setup,
    agent_id: str,
    role: Role,
) -> Confinement:
    names = (*product.passed_variables, *PROXY_NAMES, *settings.env)
    _refuse_transport_secrets(product, names, settings.api_key_env, setup)
    environment = allowed_environment(setup.environ, names, secrets=setup.transport_secrets)
    others = setup.model_secrets - {settings.api_key_env, *settings.env}
    withheld = tuple(sorted(others & environment.keys()))
    for name in withheld:
        del environment[name]
    if settings.api_key_env and (key := setup.environ.get(settings.api_key_env, "").strip()):
        environment[product.key_variables[0]] = key
    keys = [name for name in product.key_variables if environment.get(name)]
    if settings.base_url:
        environment[product.base_url_variable] = settings.base_url
    executable = settings.executable
    if os.sep in executable:
        executable = str(setup.base_directory.absolute() / os.path.expanduser(executable))
    return Confinement(
        product=product,
        agent_id=agent_id,
        role=role,
        executable=executable,
        environment=environment,
        withheld=withheld,
        key_source=(settings.api_key_env or " and ".join(keys)) if keys else None,
        state_directory=setup.state_directory.absolute(),
        launcher=Launcher(setup.process_slots),
        sandbox=settings.sandbox(setup) if isinstance(settings, NetworkKeys) else None,
    )


def _refuse_transport_secrets(
    product: Product, names: Sequence[str], api_key_env: str | None, setup: Setup
) -> None:
    """With the transport's secret, a program could post without passing the commit point."""
    candidates = dict.fromkeys(setup.transport_secrets, "") | dict(setup.environ)
    passing = allowed_environment(candidates, (*names, *filter(None, [api_key_env])))
    for secret in sorted(setup.transport_secrets):
        token = candidates[secret].strip()
        for name, value in passing.items():
            if name == secret or holds_token(value, token):
                raise ConfigError(
                    f"{name} holds the transport's secret and would reach {product.title}, which "
                    "could then post on its own; keep the secret in a variable that is not passed"
                )


def _header_values(headers: str) -> list[str]:
    values = [line.partition(":")[2].strip() for line in headers.splitlines()]
    return [*values, *(value.removeprefix("Bearer ") for value in values)]
