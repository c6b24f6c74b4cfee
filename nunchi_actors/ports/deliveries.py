"""What comes with a message, and what comes back from an effect."""

from typing import Any

from attrs import field, frozen

from nunchi_actors.contract import DeliveryStatus, Event

from .validators import must_be, one_of

PART_SECONDS = 30.0


@frozen(kw_only=True)
class Attachment:
    id: str
    name: str
    url: str = field(repr=False)
    content_type: str | None = None
    size_bytes: int | None = None

    def described(self) -> dict[str, Any]:
        """What a model may know. The URL is a credential on most platforms."""
        return {
            "id": self.id,
            "name": self.name,
            "content_type": self.content_type,
            "size_bytes": self.size_bytes,
        }


@frozen(kw_only=True)
class File:
    """The content of a small attachment, for an agent that may read them."""

    event_id: str
    name: str
    content_type: str
    data: bytes = field(repr=False)

    @property
    def is_image(self) -> bool:
        return self.content_type.startswith("image/")


@frozen(kw_only=True)
class Delivery:
    """What became of an effect. `sent` needs an acknowledgement of exactly this action.

    `failed` and `unavailable` promise that nothing happened. Anything doubtful is `unknown`.
    `events` are the posts as the platform stored them; they become the agent's own context.
    Without them, a sent post is remembered under an id of ours until its echo arrives.
    """

    status: DeliveryStatus = field(validator=one_of("sent", "failed", "unknown", "unavailable"))
    detail: str = ""
    events: tuple[Event, ...] = field(
        default=(), validator=must_be("a tuple of events", lambda v: isinstance(v, tuple | list))
    )
