"""The variables that an agent's program gets: its provider's, and nobody else's secrets."""

from collections.abc import Mapping, Sequence

from attrs import field, frozen

from nunchi_actors.errors import ConfigError
from nunchi_actors.ports import Setup
from nunchi_actors.processes import PROXY_NAMES, allowed_environment, holds_token, secret_values

from .product import Product


@frozen
class Environment:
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
