"""The console's tokens, one for each role."""

import secrets

from attrs import field, frozen

from nunchi_actors.transports.websocket.access import check_tokens


def _random_token() -> str:
    return secrets.token_hex(16)


@frozen(kw_only=True, repr=False)
class Tokens:
    operator: str = field(factory=_random_token)
    chat: str = field(factory=_random_token)
    metrics: str | None = None  # Lets a scraper read, and nothing more.

    def __attrs_post_init__(self) -> None:
        check_tokens(self.operator, self.chat, self.metrics)
