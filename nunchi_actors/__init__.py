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
        Budget,
        Capability,
        Delivery,
        Effect,
        File,
        Finding,
        FollowUp,
        Grant,
        Judgment,
        Limits,
        Manners,
        Memory,
        Model,
        Note,
        Outlet,
        Passage,
        PastMessage,
        Post,
        Price,
        Propose,
        React,
        Reply,
        Room,
        RoomSettings,
        Ruling,
        Say,
        Schedule,
        Setup,
        Silence,
        Staged,
        Staging,
        Tool,
        ToolResult,
        Transport,
        Trigger,
        Turn,
        Usage,
        Venue,
        Wait,
        model_slot,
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
    "Budget",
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
    "FollowUp",
    "Grant",
    "JournalError",
    "Judgment",
    "Limits",
    "Manners",
    "Membership",
    "Memory",
    "Message",
    "Model",
    "Note",
    "NunchiError",
    "Outlet",
    "Page",
    "Passage",
    "PastMessage",
    "Place",
    "Post",
    "Price",
    "Propose",
    "React",
    "Reaction",
    "ReadAttachments",
    "Reply",
    "Resource",
    "Room",
    "RoomSettings",
    "RoomUnavailable",
    "Ruling",
    "Runtime",
    "Say",
    "Schedule",
    "Setup",
    "Silence",
    "Staged",
    "Staging",
    "Tool",
    "ToolResult",
    "Transport",
    "TransportError",
    "Trigger",
    "Turn",
    "TurnError",
    "TurnRecord",
    "Usage",
    "Venue",
    "Wait",
    "Wake",
    "Watcher",
    "contract",
    "model_slot",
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
