"""A seat for an agent that runs elsewhere, and comes to collect its turns.

The turn is still a scope in the host. A client holds no more than its request id, so an answer
that comes after the scope has ended finds nothing to give itself to.
"""

from .client import Client
from .seat import McpSeat
from .settings import McpSettings

__all__ = ["Client", "McpSeat", "McpSettings"]
