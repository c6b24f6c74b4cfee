"""Seats an agent in a group conversation as a considerate member: Nunchi V2 on trio."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import contract
    from .capabilities.budget import AttachmentLimits
    from .capabilities.builtin import workspace_authorization
    from .capabilities.fetching import Fetcher
    from .capabilities.reading import ReadAttachments
    from .contract import (
        Actor,
        Advice,
        AttentionRequest,
        Confidences,
        Event,
        Membership,
        Message,
        Page,
        Place,
        Reaction,
        Resource,
        Wake,
    )
    from .errors import (
        BackendError,
        ConfigError,
        ContractError,
        JournalError,
        NunchiError,
        RoomUnavailable,
        TransportError,
        TurnError,
    )
    from .journal import TurnRecord, open_reader
    from .ports import (
        Action,
        Agent,
        Approval,
        Attachment,
        AttentionPolicy,
        Authorization,
        Capability,
        Delivery,
        Effect,
        File,
        Finding,
        Grant,
        Judgment,
        Limits,
        Manners,
        Outlet,
        Post,
        Propose,
        React,
        Reply,
        Room,
        Ruling,
        Say,
        Setup,
        Staged,
        Staging,
        Transport,
        Turn,
        Usage,
        Venue,
        Wait,
    )
    from .runtime import Runtime, Watcher, open_attention, open_runtime

__all__ = [
    "Action",
    "Actor",
    "Advice",
    "Agent",
    "Approval",
    "Attachment",
    "AttachmentLimits",
    "AttentionPolicy",
    "AttentionRequest",
    "Authorization",
    "BackendError",
    "Capability",
    "Confidences",
    "ConfigError",
    "ContractError",
    "Delivery",
    "Effect",
    "Event",
    "Fetcher",
    "File",
    "Finding",
    "Grant",
    "JournalError",
    "Judgment",
    "Limits",
    "Manners",
    "Membership",
    "Message",
    "NunchiError",
    "Outlet",
    "Page",
    "Place",
    "Post",
    "Propose",
    "React",
    "Reaction",
    "ReadAttachments",
    "Reply",
    "Resource",
    "Room",
    "RoomUnavailable",
    "Ruling",
    "Runtime",
    "Say",
    "Setup",
    "Staged",
    "Staging",
    "Transport",
    "TransportError",
    "Turn",
    "TurnError",
    "TurnRecord",
    "Usage",
    "Venue",
    "Wait",
    "Wake",
    "Watcher",
    "contract",
    "open_attention",
    "open_reader",
    "open_runtime",
    "workspace_authorization",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Names load on first use, so that `nunchi-trio --help` does not pay for the runtime."""
        if name == "contract":
            return import_module(".contract", __name__)
        extras = (f"capabilities.{part}" for part in ("budget", "fetching", "reading", "builtin"))
        for module in ("errors", "contract", "ports", "journal", "runtime", *extras):
            if name in __all__ and hasattr(home := import_module(f".{module}", __name__), name):
                globals()[name] = getattr(home, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
