"""Letting a woken agent read small attachments. A look is no effect, so no policy applies."""

import logging
import re
from collections.abc import Mapping
from contextlib import ExitStack

import trio
from attrs import field, frozen

from nunchi_actors.decoding import NotText, decode
from nunchi_actors.ports import Attachment, File
from nunchi_actors.ports.validators import at_least, positive
from nunchi_actors.rules.text import visible

from .budget import MIB, FetchError
from .fetching import Fetcher

logger = logging.getLogger(__name__)

# The kinds that model providers take. They refuse an image whose stated type is not its true one.
_IMAGES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_NEVER_TEXT = re.compile(r"(audio|video|font|image)/(?!svg)|application/(pdf|zip|gzip)")
_CHARSET = re.compile(r"(?i)charset=\"?([\w-]{1,40})")


@frozen
class ReadAttachments:
    """For `Agent.read_attachments`. Reads the newest few that fit; one that fails is left out."""

    fetcher: Fetcher = field(factory=Fetcher)
    images: bool = field(default=True, kw_only=True)
    max_files: int = field(default=4, kw_only=True, validator=at_least(1))
    max_text_bytes: int = field(default=32 * 1024, kw_only=True, validator=at_least(1))
    max_image_bytes: int = field(default=3 * MIB, kw_only=True, validator=at_least(1))
    seconds: float = field(default=10, kw_only=True, validator=positive)

    async def __call__(
        self,
        attachments: Mapping[str, tuple[Attachment, ...]],
        media_hosts: frozenset[str],
        held: ExitStack,
    ) -> tuple[File, ...]:
        readable = [
            (event_id, attachment, limit)
            for event_id, listed in attachments.items()
            for attachment in listed
            if (limit := self._limit(attachment)) >= (attachment.size_bytes or 1)
        ][-self.max_files :]
        files: dict[int, File] = {}

        async def read(index: int, event_id: str, attachment: Attachment, limit: int) -> None:
            try:
                with ExitStack() as ours:
                    data = await self.fetcher.fetch(
                        attachment, media_hosts, ours, max_bytes=limit, seconds=self.seconds
                    )
                    files[index] = _file(event_id, attachment, data)
                    held.enter_context(ours.pop_all())
            except FetchError as error:
                logger.info("the agent cannot read %s: %s", visible(attachment.name), error)

        async with trio.open_nursery() as nursery:
            for index, choice in enumerate(readable):
                nursery.start_soon(read, index, *choice)
        return tuple(files[index] for index in sorted(files))

    def _limit(self, attachment: Attachment) -> int:
        kind = _media_type(attachment)
        if kind in _IMAGES:
            return self.max_image_bytes if self.images else 0
        return 0 if _NEVER_TEXT.match(kind) else self.max_text_bytes


def _media_type(attachment: Attachment) -> str:
    kind = (attachment.content_type or "").partition(";")[0].strip().lower()
    return "image/jpeg" if kind == "image/jpg" else kind


def _file(event_id: str, attachment: Attachment, data: bytes) -> File:
    """The content decides what it is. Text comes out as UTF-8, however it was saved."""
    kind = _media_type(attachment)
    if kind in _IMAGES:
        kind = next((name for name, start in _IMAGES.items() if start.match(data)), "")
        if not kind:
            raise FetchError("it is not the image that it claims to be")
    else:
        stated = _CHARSET.search(attachment.content_type or "")
        try:
            text = decode(data, stated[1] if stated else None).text
        except NotText as error:
            raise FetchError(f"it is {error}") from None
        kind, data = kind if kind.startswith("text/") else "text/plain", text.encode()
    return File(event_id=event_id, name=attachment.name, content_type=kind, data=data)
