"""Cuts long text into posts that fit, keeping every code block closed within its post.

Discord opens or closes a block at each three backticks, wherever they stand, so a place in the
text is inside a block when an odd number of fences precede it.
"""

import re
import unicodedata
from bisect import bisect_right

from attrs import frozen

MESSAGE_LIMIT = 2000  # In code points.
FENCE = "```"
_LANGUAGE = re.compile(r"([\w+#.-]{0,20})\r?\n")
_JOINER = "\u200d"


@frozen
class Part:
    """`body` is a slice of the original; the fences around it are ours."""

    opening: str
    body: str
    closing: str

    @property
    def content(self) -> str:
        return self.opening + self.body + self.closing


def split(text: str, limit: int = MESSAGE_LIMIT) -> list[Part]:
    """Parts of at most `limit` (64 or more) code points, whose bodies add up to `text`."""
    if len(text) <= limit:
        return [Part("", text, "")]
    layout = _Layout(text)
    parts, start = [], 0
    while start < len(text):
        opening = layout.opening_at(start)
        end = layout.best_cut(start, limit - len(opening))
        parts.append(Part(opening, text[start:end], layout.closing_at(end)))
        start = end
    return parts


def contents(text: str) -> list[str]:
    """What to post for `text`. Discord refuses a post that holds only white space."""
    return [part.content for part in split(text) if part.body.strip()]


class _Layout:
    def __init__(self, text: str) -> None:
        self._text = text
        self._fence_ends = [fence.end() for fence in re.finditer(FENCE, text)]
        self._within_fences = {end - back for end in self._fence_ends for back in (1, 2)}

    def opening_at(self, place: int) -> str:
        block = self._block_at(place)
        if block is None:
            return ""
        language = _LANGUAGE.match(self._text, block)
        return f"{FENCE}{language[1] if language else ''}\n"

    def closing_at(self, place: int) -> str:
        if self._block_at(place) is None:
            return ""
        return FENCE if self._text[place - 1] == "\n" else "\n" + FENCE

    def best_cut(self, start: int, room: int) -> int:
        """The most natural place to cut that fills at least half of the room; the last of them."""
        last = min(start + room, len(self._text))
        places = [
            place
            for place in range(last, start + (last - start) // 2, -1)
            if place not in self._within_fences
            and place - start + len(self.closing_at(place)) <= room
        ]
        return max(places, key=self._merit)

    def _block_at(self, place: int) -> int | None:
        """Where the code block that is open at `place` begins, just after its fence."""
        count = bisect_right(self._fence_ends, place)
        return self._fence_ends[count - 1] if count % 2 else None

    def _merit(self, place: int) -> int:
        text, block = self._text, self._block_at(place)
        if place == len(text):
            return 5
        before, after = text[place - 1], text[place]
        if block is None:
            if before == "\n" and text.startswith(FENCE, place):
                return 4
            if text.endswith(("\n\n", FENCE + "\n"), 0, place):
                return 4
            if after == "\n" and text.endswith("\n" + FENCE, 0, place):
                return 3
        elif text.startswith(FENCE, place) or self._is_in_heading(block, place):
            return 0  # One side would be left with an empty block.
        if before.isspace():
            return 3 if before == "\n" else 2
        joined = _JOINER in (before, after) or unicodedata.category(after) in ("Mn", "Mc", "Sk")
        return 0 if joined else 1

    def _is_in_heading(self, block: int, place: int) -> bool:
        language = _LANGUAGE.match(self._text, block)
        return place <= (language.end() if language else block)
