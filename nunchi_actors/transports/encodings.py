"""Reading text in the encodings that editors and shells really save."""

import codecs
import re

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def wide_encoding(head: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec for text that starts with these bytes, or None for UTF-8."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    # Any ASCII character or line end holds a zero byte, which tells a real mark from noise.
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and 0 in head:
        return "utf-16"
    zeros = [byte == 0 for byte in head[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else None


def decode_leniently(data: bytes) -> tuple[str, bool]:
    """The text, and whether it was all UTF-8. Other bytes are read as Windows-1252."""
    try:
        return data.decode(), True
    except UnicodeDecodeError:
        return _STRAY_BYTE.sub(_as_windows, data.decode(errors="surrogateescape")), False


def _as_windows(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", errors="replace")
