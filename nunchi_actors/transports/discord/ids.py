"""Discord's ids ("snowflakes"), and the V2 ids made from them."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

Payload = Mapping[str, Any]

# What reading a payload raises when it lacks a field, or holds one of the wrong type.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)

_EPOCH_SECONDS = 1_420_070_400
_SNOWFLAKE = re.compile("[0-9]{1,20}")
_ACTOR = re.compile("discord:actor:([0-9]{1,20})")
_MESSAGE = re.compile("discord:message:([0-9]+)")


def snowflake(value: object) -> str:
    if not _SNOWFLAKE.fullmatch(text := str(value)):
        raise ValueError(f"{text[:40]!r} is not a Discord id")
    return text


def number_of(value: object) -> int:
    """Ids grow with time. Zero for what is no id."""
    return int(text) if _SNOWFLAKE.fullmatch(text := str(value)) else 0


def created_at(number: int) -> float:
    """In Unix seconds."""
    return _EPOCH_SECONDS + (number >> 22) / 1000


def actor_id(user_id: object) -> str:
    return f"discord:actor:{snowflake(user_id)}"


def message_id(discord_id: object) -> str:
    return f"discord:message:{snowflake(discord_id)}"


def scope_id(channel_id: str) -> str:
    return f"discord:channel:{channel_id}"


def message_behind(event_id: str | None) -> str | None:
    """Discord's id of the message that an event stands for, even under an edit's derived id."""
    found = _MESSAGE.match(event_id or "")
    return found[1] if found else None


def user_behind(actor: str) -> str | None:
    found = _ACTOR.fullmatch(actor)
    return found[1] if found else None


def nonce_for(intent_id: str, part: int) -> str:
    """The same for each attempt at one part of one intent, so that Discord stores it once."""
    return hashlib.sha256(f"{intent_id}/{part}".encode()).hexdigest()[:25]
