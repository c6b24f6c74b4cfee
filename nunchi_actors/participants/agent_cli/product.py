"""What differs from one agent's program to another, as data."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from attrs import frozen


@frozen(kw_only=True)
class Product:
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
