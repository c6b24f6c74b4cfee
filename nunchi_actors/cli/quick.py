"""The options of `run` that stand in for a configuration file."""

from dataclasses import astuple, dataclass
from typing import Any

import typer

PROVIDERS = ("openai", "anthropic")


@dataclass(frozen=True, kw_only=True)
class Quick:
    model: str | None
    base_url: str | None
    api_key_env: str | None
    attention: str | None
    stdio: bool

    def __bool__(self) -> bool:
        return any(value not in (None, False) for value in astuple(self))

    def tables(self) -> dict[str, Any]:
        """The one agent's tables, as a file would give them."""
        participant = None if self.model is None else self._backend(self.model, "--model")
        attention = None if self.attention is None else self._attention(self.attention)
        served = [t for t in (participant, attention) if t and t["kind"] in PROVIDERS]
        for option, value in (("--base-url", self.base_url), ("--api-key-env", self.api_key_env)):
            if value is not None and not served:
                raise typer.BadParameter("it needs --model openai:NAME", param_hint=option)
        for table in served:
            # One server's address and key must not reach another provider.
            if table["kind"] == served[0]["kind"]:
                table |= {"base_url": self.base_url, "api_key_env": self.api_key_env}
        transport = {"kind": "stdio"} if self.stdio else None
        return {"participant": participant, "attention": attention, "transport": transport}

    def _attention(self, choice: str) -> dict[str, Any]:
        from nunchi_actors.config import kinds

        if choice in kinds.ATTENTION and choice not in (*PROVIDERS, "command"):
            return {"kind": choice}
        return self._backend(choice, "--attention")

    @staticmethod
    def _backend(choice: str, option: str) -> dict[str, Any]:
        provider, _, name = choice.partition(":")
        if provider not in PROVIDERS or not name:
            raise typer.BadParameter(
                f"{choice!r} must be openai:NAME (for any compatible server) or anthropic:NAME",
                param_hint=option,
            )
        return {"kind": provider, "model": name}
