"""Reads a binary WebSocket frame as text."""

from nunchi_actors.decoding import NotText, decode


def decode_leniently(data: bytes) -> tuple[str, bool]:
    """The text, and whether it was Unicode. What is no text gives U+FFFD, which is no JSON."""
    try:
        decoded = decode(data)
    except NotText:
        return "\ufffd", False
    return decoded.text, decoded.is_unicode
