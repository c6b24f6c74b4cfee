"""How a cancel scope reaches across actors, and where it stops reaching."""

from .effects import commit, commit_point, perform
from .mailbox import ActorDown, Call, Mailbox
from .outside import attempt, lend_stack, plain_exceptions
from .work import Ticket, Work

__all__ = [
    "ActorDown",
    "Call",
    "Mailbox",
    "Ticket",
    "Work",
    "attempt",
    "commit",
    "commit_point",
    "lend_stack",
    "perform",
    "plain_exceptions",
]
