"""Names a configured model, and finds its price in the table that `genai-prices` ships with."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nunchi_actors.kinds import Kind
from nunchi_actors.ports.backends import FREE, Model, Price, Usage

from .endpoint import is_local

GATE = Model("local", FREE)


def model_of(kind: str, descriptor: Kind, settings: Any, price: Price | None = None) -> Model:
    """Return the model that a back end's table describes. It needs no secret and no network."""
    if getattr(descriptor, "is_gate", False):
        return GATE
    named, argv = getattr(settings, "model", None), getattr(settings, "argv", None)
    name = str(named or (Path(argv[0]).name if argv else kind))
    if price or descriptor.is_free:
        return Model(name, price or FREE)
    provider = descriptor.priced_by or kind
    return Model(name, _listed_price(name, provider, settings) if named else None)


def _listed_price(name: str, provider: str, settings: Any) -> Callable[[Usage], float] | None:
    """Look the model up at the provider that serves it: another may charge anything for it."""
    if url := getattr(settings, "base_url", None):
        if is_local(url):
            return None
        price = partial(_cost, name, {"provider_api_url": url})
    else:
        price = partial(_cost, name, {"provider_id": provider})
    try:
        return price if price(Usage(1000, 1000)) else None  # Some entries have no figures.
    except (LookupError, ValueError):
        return None


def _cost(name: str, provider: dict[str, Any], usage: Usage) -> float:
    import genai_prices

    tokens = genai_prices.Usage(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    return float(genai_prices.calc_price(tokens, name, **provider).total_price)
