"""The converters and validators that the configuration shares with `Account` and `Seat`."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import attrs
from attrs.validators import optional

from nunchi_actors.ports.validators import Validator, must_be

PINGS = ("reply", "users")

# An id as people paste it: bare, as a V2 id, as a mention, or as a channel's link.
_PASTED = re.compile(
    r"(?:discord:(?:channel|actor):|<[#@]!?|https://[\w.]*discord\.com/channels/[^/]+/)?"
    r"([0-9]{1,20})[>/]?"
)


def as_ids(values: Iterable[str | int] | str | int) -> tuple[str, ...]:
    texts = map(str, [values] if isinstance(values, str | int) else values)
    bare = (found[1] if (found := _PASTED.fullmatch(text.strip())) else text for text in texts)
    return tuple(dict.fromkeys(bare))


def as_words(values: Iterable[str] | str) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def ids_of(what: str) -> Validator:
    def validate(_: Any, attribute: "attrs.Attribute[Any]", values: tuple[str, ...]) -> None:
        for value in values:
            if not re.fullmatch("[0-9]{1,20}", value):
                raise ValueError(
                    f"{attribute.name} must hold {what} ids, not {value!r}; turn on Developer Mode"
                    f" in Discord's settings, right-click the {what} and copy its id"
                )

    return validate


def url_of(*schemes: str) -> Validator:
    def holds(url: str) -> bool:
        try:
            parts = urlsplit(url)
            return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
        except (AttributeError, ValueError):
            return False

    return must_be("a URL that starts with " + " or ".join(f"{s}://" for s in schemes), holds)


def _has_no_login(_: Any, attribute: "attrs.Attribute[Any]", url: object) -> None:
    if re.match("[^/]*//[^/]*@", str(url)):
        raise ValueError(
            f"{attribute.name} cannot hold a user name or password, because the bot's token"
            " takes the Authorization header"
        )


is_api_url = optional([_has_no_login, url_of("https", "http")])
is_gateway_url = optional(url_of("wss", "ws"))
are_pings = must_be(f"a list drawn from {list(PINGS)}", lambda pings: set(pings) <= set(PINGS))
is_backfill = must_be("from 0 to 100", lambda count: type(count) is int and 0 <= count <= 100)


def check_shard(shard_id: int | None, shard_count: int | None) -> None:
    if (shard_id is None) != (shard_count is None):
        raise ValueError("shard_id and shard_count go together; set both or neither")
    if shard_id is not None and shard_count is not None and shard_id >= shard_count:
        raise ValueError(f"shard_id counts from 0, so it must be below shard_count ({shard_count})")
