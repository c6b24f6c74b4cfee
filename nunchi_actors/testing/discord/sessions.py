"""A bot's gateway session, which outlives a connection so that it can be resumed."""

from collections import deque

import trio
from attrs import define, field

from .model import Bot, Channel, Guild, Json

REPLAY_EVENTS = 100_000
MEMBERS_INTENT = 1 << 1
CONTENT_INTENT = 1 << 15
# The intent that an event needs: in a server, and in direct messages.
_INTENTS = {
    "MESSAGE_REACTION": (1 << 10, 1 << 13),
    "MESSAGE": (1 << 9, 1 << 12),
    "GUILD_MEMBER": (MEMBERS_INTENT, 0),
    "THREAD_MEMBERS": (MEMBERS_INTENT, 0),
}


@define(eq=False)
class Session:
    id: str
    bot: Bot
    intents: int
    shard: tuple[int, int]
    sequence: int = 0
    events: deque[Json] = field(factory=lambda: deque(maxlen=REPLAY_EVENTS))
    grown: trio.Event = field(factory=trio.Event)

    def push(self, event: str, data: Json) -> None:
        self.sequence += 1
        self.events.append({"op": 0, "t": event, "s": self.sequence, "d": data})
        self.grown.set()
        self.grown = trio.Event()

    def after(self, sequence: int) -> list[Json]:
        count = min(self.sequence - sequence, len(self.events))
        return [self.events[-back] for back in range(count, 0, -1)]

    def serves(self, guild: Guild | None) -> bool:
        shard_id, shard_count = self.shard
        if guild is None:
            return shard_id == 0
        return guild.has_bots and (int(guild.id) >> 22) % shard_count == shard_id

    def hears(self, event: str, place: Channel | Guild) -> bool:
        guild = place if isinstance(place, Guild) else place.guild
        needs = next((bits for start, bits in _INTENTS.items() if event.startswith(start)), None)
        if not self.serves(guild) or (needs and not self.intents & needs[guild is None]):
            return False
        return isinstance(place, Guild) or place.allows(self.bot, "view_channel")
