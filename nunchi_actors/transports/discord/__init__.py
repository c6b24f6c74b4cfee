"""Discord, through discord.py and trio-asyncio. Neither is imported before a connection starts.

    gateway -> inbox -> intake -> Room        outlet -> client -> Discord

`client` and `gateway` alone touch discord.py. The rest works on Discord's JSON payloads.
"""

from nunchi_actors.transports.common.connection import Pacing

from .account import Account, DiscordSeat
from .permissions import application_id_of, invite_url
from .transport import DiscordTransport

Seat = DiscordSeat

__all__ = [
    "Account",
    "DiscordTransport",
    "Pacing",
    "Seat",
    "application_id_of",
    "invite_url",
]
