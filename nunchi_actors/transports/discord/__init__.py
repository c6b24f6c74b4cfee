"""Discord, through discord.py and trio-asyncio. Neither is imported before a connection starts.

    gateway -> inbox -> intake -> Room        Outlet -> rest -> Discord

`client` and `gateway` alone touch discord.py. The rest works on Discord's JSON payloads.
"""

from .account import Account, Seat
from .pacing import Pacing
from .permissions import application_id_of, invite_url
from .transport import DiscordTransport

__all__ = [
    "Account",
    "DiscordTransport",
    "Pacing",
    "Seat",
    "application_id_of",
    "invite_url",
]
