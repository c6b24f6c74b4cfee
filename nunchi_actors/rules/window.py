"""What one agent remembers of one room."""

import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from itertools import takewhile
from typing import Literal, NamedTuple
from zlib import crc32

from nunchi_actors.contract import Actor, Event, Identity, Membership, Message, author_of
from nunchi_actors.ports import Limits

from .entries import Entry, clip, member

GapKind = Literal["gap", "restart"]
_HELD_MENTIONS = 8
_BITS = 1 << 17  # Of a sieve: 16 KiB. It only gets less useful as it fills, never wrong.


class Slot(NamedTuple):
    position: int  # Counts arrivals, so it orders events whatever their timestamps say.
    entry: Entry
    is_news: bool  # False for the agent's own events and for history.
    edit: int = 0  # The window's count of edits when this was last edited.


class Window:
    """The retained events, oldest first."""

    def __init__(self, identity: Identity, limits: Limits) -> None:
        self.set_viewer(identity, limits)
        self.newest = 0  # The position of the last arrival.
        self.edits = 0
        self.version = 0  # Rises with every change that a snapshot could show.
        self.has_forgotten = False
        self.forgotten_ids = Sieve()
        self.bot_turns = 0  # Since a person last spoke.
        self.person_spoke_at = 0
        self.gaps: deque[tuple[int, GapKind]] = deque(maxlen=16)  # By the position before each.
        self._slots: OrderedDict[str, Slot] = OrderedDict()
        self._mentions: dict[str, Slot] = {}  # The newest few. They outlast retention.
        self._bytes = 0
        self._has_joined_in = False

    def set_viewer(self, identity: Identity, limits: Limits) -> None:
        """Say whose window this is, and how much it keeps from now on."""
        self.identity = identity
        self.limits = limits
        name = identity.names[0] if identity.names else identity.participant_id
        self.own = member(identity.actor_id, Actor(display_name=name, kind="bot"))
        names = "|".join(re.escape(name) for name in identity.names or () if name)
        self._name = re.compile(rf"(?<!\w)(?:{names})(?!\w)", re.IGNORECASE) if names else None

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, event_id: str) -> Slot | None:
        return self._slots.get(event_id) or self._mentions.get(event_id)

    def newest_first(self) -> Iterator[Slot]:
        return reversed(self._slots.values())

    def after(self, position: int) -> Iterator[Slot]:
        """What arrived after `position`, newest first."""
        return takewhile(lambda slot: slot.position > position, self.newest_first())

    def holds_or_forgot_before(self, position: int) -> bool:
        return self.has_forgotten or next(iter(self._slots.values())).position < position

    def mentions_after(self, position: int) -> list[Slot]:
        """News that addresses the agent, newest first."""
        return [slot for slot in reversed(self._mentions.values()) if slot.position > position]

    def is_own(self, event: Event) -> bool:
        return author_of(event) == self.identity.actor_id

    def addresses_self(self, event: Event) -> bool:
        """By mention, reply or name. It keeps an event in view, and never decides authorship."""
        if not isinstance(event, Message):
            return False
        if self.identity.actor_id in event.mentioned_actor_ids:
            return True
        target = self._slots.get(event.reply_to_event_id or "")
        if target and self.is_own(target.entry.event):
            return True
        return bool(self._name and self._name.search(event.text))

    def add(self, entry: Entry, *, is_news: bool) -> Slot:
        """Retain an event whose id is not retained yet."""
        self.newest += 1
        self.version += 1
        slot = Slot(self.newest, self._retainable(entry), is_news and not self.is_own(entry.event))
        self._slots[entry.event.id] = slot
        self._bytes += slot.entry.size
        if slot.is_news and self.addresses_self(slot.entry.event):
            self._mentions[entry.event.id] = slot
            if len(self._mentions) > _HELD_MENTIONS:
                del self._mentions[next(iter(self._mentions))]
        self._count_bot_turn(entry)
        self._evict()
        return slot

    def replace(self, entry: Entry) -> None:
        """Put an edited event in the place of the one with its id, if that is retained."""
        event_id, entry = entry.event.id, self._retainable(entry)
        self.edits += 1
        self.version += 1
        if slot := self._mentions.get(event_id):
            self._mentions[event_id] = slot._replace(entry=entry, edit=self.edits)
        if slot := self._slots.get(event_id):
            self._slots[event_id] = slot._replace(entry=entry, edit=self.edits)
            self._bytes += entry.size - slot.entry.size
            self._evict()

    def remove(self, event_id: str) -> None:
        self.version += 1
        self.forgotten_ids.add(event_id)
        self._mentions.pop(event_id, None)
        if slot := self._slots.pop(event_id, None):
            self._bytes -= slot.entry.size

    def mark_gap(self, kind: GapKind) -> bool:
        """False if it is marked already, with no event since."""
        if is_new := not self.gaps or self.gaps[-1] != (self.newest, kind):
            self.version += 1
            self.gaps.append((self.newest, kind))
        return is_new

    def take_back_own_post(self, event_id: str) -> None:
        """Remove a post that is about to be added again under its real id."""
        self.remove(event_id)
        self.bot_turns = max(0, self.bot_turns - 1)

    def _retainable(self, entry: Entry) -> Entry:
        """One huge message must not push out everything else."""
        budget = self.limits.retention_bytes // 2
        if entry.size <= budget:
            return entry
        return clip(entry, min(budget, self.limits.snapshot_bytes // 2), self.identity.actor_id)

    def _evict(self) -> None:
        limits = self.limits
        while len(self._slots) > limits.retention_events or (
            self._bytes > limits.retention_bytes and len(self._slots) > 1
        ):
            event_id, slot = self._slots.popitem(last=False)
            self._bytes -= slot.entry.size
            self.forgotten_ids.add(event_id)
            self.has_forgotten = True

    def _count_bot_turn(self, entry: Entry) -> None:
        """Until the agent joins in, other bots count once: a chatty build bot is not a chain."""
        event = entry.event
        if isinstance(event, Membership):
            return
        if self.is_own(event) or entry.actor(event.author_id).kind == "bot":
            self._has_joined_in |= self.is_own(event)
            self.bot_turns = self.bot_turns + 1 if self._has_joined_in else 1
        elif isinstance(event, Message):
            self.bot_turns, self._has_joined_in = 0, False
            self.person_spoke_at = self.newest


class Sieve:
    """A Bloom filter. It can say that an id is certainly new, which spares a journal read."""

    def __init__(self) -> None:
        self._bits: bytearray | None = None  # Most rooms never forget an event.

    def add(self, event_id: str) -> None:
        if self._bits is None:
            self._bits = bytearray(_BITS // 8)
        for bit in _bits_of(event_id):
            self._bits[bit >> 3] |= 1 << (bit & 7)

    def may_hold(self, event_id: str) -> bool:
        if (bits := self._bits) is None:
            return False
        first, second = _bits_of(event_id)
        return bool(bits[first >> 3] >> (first & 7) & bits[second >> 3] >> (second & 7) & 1)


def _bits_of(event_id: str) -> tuple[int, int]:
    mixed = crc32(event_id.encode()) * 0x9E3779B97F4A7C15
    return (mixed >> 30) % _BITS, (mixed >> 47) % _BITS
