"""A Bloom filter: it can say that an id is certainly new, which spares a look in the journal."""

from zlib import crc32

_BITS = 1 << 17  # 16 KiB. It only gets less useful as it fills, never wrong.


class Sieve:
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
