"""The actor kernel: mailboxes that a cancel scope reaches across, and the commit point.

`docs/actors.md` builds an actor from these parts and `nunchi_actors.supervisors`.
"""

from .effects import Ledger, commit, commit_point, perform
from .mailbox import ActorDown, Address, Call, Mailbox, MailboxFull
from .outside import attempt, plain_exceptions

__all__ = [
    "ActorDown",
    "Address",
    "Call",
    "Ledger",
    "Mailbox",
    "MailboxFull",
    "attempt",
    "commit",
    "commit_point",
    "perform",
    "plain_exceptions",
]
