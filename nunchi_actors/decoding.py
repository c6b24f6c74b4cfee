"""Turns the bytes of people's files, attachments and lines into text."""

import math
import re

from attrs import frozen
from charset_normalizer import CharsetMatch, from_bytes

_UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")  # The last two need a byte-order mark.
_UNMARKED = ("utf_16_le", "utf_16_be")
_ASCII_PAIR = re.compile("[\t-~]{2}")
_SAMPLE_CHARACTERS = 4096


class NotText(ValueError):
    """The bytes are not text in any encoding that `decode` reads."""


@frozen
class Decoded:
    text: str  # Without its byte-order mark.
    encoding: str

    @property
    def is_unicode(self) -> bool:
        """False for a code page such as Windows-1252, which can only be a guess."""
        return self.encoding in _UNICODE + _UNMARKED

    @property
    def is_wide(self) -> bool:
        """True for UTF-16 and UTF-32, where a line end is more than one byte."""
        return self.encoding.startswith(("utf_16", "utf_32"))


def decode(data: bytes, stated: str | None = None) -> Decoded:
    """Read UTF-8, UTF-16, UTF-32, Windows-1252 or the `stated` charset. Raises `NotText`.

    The library lists the readings that fit, the most natural first. Chat is often not natural:
    alone, it takes `?!?!` for UTF-16 and `a→b≠c` for Windows-1252. So no reading is dropped for
    looking messy, and its order only decides between readings that are equally certain.
    """
    matches = from_bytes(
        data,
        cp_isolation=[*_UNICODE, *_UNMARKED, "cp1252", *filter(None, [stated])],
        threshold=math.inf,
        preemptive_behaviour=False,  # A message that mentions a charset does not declare one.
    )
    # Readings with equal hashes are listed as one, and Latin text hashes like its UTF-16 reading.
    readings = [reading for match in matches for reading in (match, *match.submatch)]
    best = min(filter(_is_text, readings), key=_doubt, default=None)
    if best is None:
        raise NotText("binary, or not text in UTF-8, UTF-16 or Windows-1252")
    return Decoded(str(best), best.encoding)


def _is_text(reading: CharsetMatch) -> bool:
    sample = str(reading)[:_SAMPLE_CHARACTERS]
    if reading.encoding in _UNMARKED and not _ASCII_PAIR.search(sample):
        return False  # Almost any even number of bytes fits UTF-16.
    return sample.count("\0") <= max(1, len(sample) // 10)


def _doubt(reading: CharsetMatch) -> int:
    return 0 if reading.encoding in _UNICODE else 1 if reading.encoding in _UNMARKED else 2
