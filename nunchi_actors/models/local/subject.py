"""Tells whether a message is on one of the agent's topics, with no training.

A cosine means little by itself: some messages are near every topic, and some topics near every
message. So the average ordinary question is subtracted from the message, which leaves what it is
about, and its likeness to the topic is put on a scale made by many common fields: 0 is its average
likeness to them, and 1 its likeness to the nearest. So one threshold serves any topic.

People leave out what the room already knows: in a channel about Linux, "my sound has stopped" is
about Linux. Where the talk before a message is clearly on a topic, the message is therefore also
compared with the topic and that talk together.
"""

import logging
import re
import tomllib
from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from typing import NamedTuple

import trio

from nunchi_actors.models.embeddings import DEFAULT_MODEL, Embedder, Vectors

from .reply_model import shipped
from .wording import content_words

logger = logging.getLogger(__name__)

ON_TOPIC = 0.42  # About one unrelated question in ten scores this much.
_ROOM_ON_TOPIC = 0.8  # The topic describes the room about as well as any field does.
_ON_TOPIC_WITH_ROOM = 0.38
_PHRASE_END = re.compile(r"[:,;.]| and ")
_MAX_PHRASES = 16
_NEAR_A_PASSAGE = 0.35

# The cosine of a text and the nearest passage of the agent's documents, if that can be told.
Closeness = Callable[[str], Awaitable[float | None]]


class _Space(NamedTuple):
    topics: list[Vectors]
    fields: Vectors
    ordinary: Vectors  # The average question.

    def score(self, message: Vectors, topic: Vectors) -> float:
        about = message - self.ordinary
        usual = self.fields @ about
        return float((topic @ about - usual.mean()) / (usual.max() - usual.mean()))


class Subject:
    """An agent's topics, ready to compare messages with."""

    def __init__(
        self, topics: Sequence[str], embedder: Embedder, closeness: Closeness | None = None
    ) -> None:
        self._closeness = closeness
        self._topics = topics
        self._embedder = embedder
        self._space: _Space | None = None
        self._preparing = trio.Lock()

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Load the model before starting, so that no judgment's time-out has to cover that."""
        logger.info("loading the embedding model for the topics")
        await self._prepared()
        task_status.started()
        await trio.sleep_forever()

    async def covers(self, text: str, earlier: Sequence[str] = ()) -> bool | None:
        """Whether the text, said after the `earlier` ones, is on a topic. Raises `BackendError`.

        None means that it cannot be told: the text names no subject ("can anyone help?"), or it
        seems to be in a language that the default model does not know.
        """
        if not content_words(text):
            await trio.lowlevel.checkpoint()
            return None
        near = await self._closeness(text) if self._closeness else 0.0
        if near is not None and near >= _NEAR_A_PASSAGE:
            return True
        space = await self._prepared()
        (message,) = await self._embedder.embed([text])
        if any(space.score(message, topic) >= ON_TOPIC for topic in space.topics):
            return True
        if earlier:
            room = (await self._embedder.embed(earlier)).mean(axis=0)
            for topic in space.topics:
                if space.score(room, topic) >= _ROOM_ON_TOPIC:
                    as_talked_about = _unit(topic + _unit(room - space.ordinary))
                    if space.score(message, as_talked_about) >= _ON_TOPIC_WITH_ROOM:
                        return True
        is_readable = self._embedder.model != DEFAULT_MODEL or shipped().reader.is_english(text)
        return False if is_readable and near is not None else None

    async def _prepared(self) -> _Space:
        async with self._preparing:
            if self._space is None:
                await self._embedder.load()
                import numpy as np  # Only now, since it belongs to an extra.

                text = files(__package__).joinpath("background.toml").read_text(encoding="utf-8")
                background = tomllib.loads(text)
                questions = await self._embedder.embed(background["questions"])
                fields = [await self._meaning(field) for field in background["topics"]]
                topics = [await self._meaning(topic) for topic in self._topics]
                self._space = _Space(topics, np.array(fields), questions.mean(axis=0))
            return self._space

    async def _meaning(self, topic: str) -> Vectors:
        """Embed a topic both whole and phrase by phrase, so that each item of a list counts."""
        phrases = [phrase.strip() for phrase in _PHRASE_END.split(topic) if phrase.strip()]
        vectors = await self._embedder.embed([topic, *(phrases[:_MAX_PHRASES] or [topic])])
        return _unit(vectors[0] + _unit(vectors[1:].mean(axis=0)))


def _unit(vector: Vectors) -> Vectors:
    return (vector / (vector @ vector) ** 0.5).astype("float32")
