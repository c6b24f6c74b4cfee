"""From chunks of bytes to numbered lines of text, in bounded memory."""

import codecs
import re

from attrs import frozen

from nunchi_actors.transports.encodings import decode_leniently, wide_encoding

MAX_LINE_BYTES = 1024 * 1024

_LINE_END = re.compile(rb"\r\n|\r|\n")


@frozen
class Line:
    number: int
    text: str | None  # None if the line is over the limit.
    is_unicode: bool = True


class LineSplitter:
    """Feed it chunks, and an empty one at the end. Blank lines are counted but not returned."""

    def __init__(self, max_bytes: int = MAX_LINE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._head: bytes | None = b""  # Held back until it shows the encoding.
        self._wide: codecs.IncrementalDecoder | None = None
        self._partial: bytearray | None = bytearray()  # None while skipping an oversized line.
        self._after_return = False
        self._number = 1

    def feed(self, chunk: bytes) -> list[Line]:
        data = self._as_utf8(chunk)
        if data:
            split_pair = self._after_return and data.startswith(b"\n")
            self._after_return = data.endswith(b"\r")
            data = data[1:] if split_pair else data
        *whole, rest = _LINE_END.split(data)
        lines: list[Line] = []
        for piece in whole:
            self._extend(piece, lines)
            self._end_line(lines)
        self._extend(rest, lines)
        if not chunk:
            self._end_line(lines)
        return lines

    def _as_utf8(self, chunk: bytes) -> bytes:
        is_last = not chunk
        if self._head is not None:
            self._head += chunk
            is_short_line = self._head.isascii() and self._head[1:].endswith(b"\n")
            if len(self._head) < 4 and not is_last and not is_short_line:
                return b""
            chunk, self._head = self._head, None
            if encoding := wide_encoding(chunk):
                self._wide = codecs.getincrementaldecoder(encoding)(errors="replace")
        return self._wide.decode(chunk, is_last).encode() if self._wide else chunk

    def _extend(self, piece: bytes, lines: list[Line]) -> None:
        if self._partial is None:
            return
        self._partial += piece
        if len(self._partial) > self._max_bytes:
            # Refused now, since its end may be far off.
            lines.append(Line(self._number, None))
            self._partial = None

    def _end_line(self, lines: list[Line]) -> None:
        if self._partial:
            text, is_unicode = decode_leniently(bytes(self._partial))
            # Files joined with `cat` have a mark at the start of each.
            if text := text.lstrip("\ufeff").strip():
                lines.append(Line(self._number, text, is_unicode))
        self._partial = bytearray()
        self._number += 1
