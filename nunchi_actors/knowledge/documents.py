"""Keeps an agent's documents indexed, and searches them by words and by meaning."""

import hashlib
import logging
import math
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import trio

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.models.embeddings import DEFAULT_MODEL
from nunchi_actors.ports.lookups import Embeddings, Passage
from nunchi_actors.ports.setup import Finding
from nunchi_actors.rules import words
from nunchi_actors.rules.text import storable, visible

from . import files, formats, index, relevance

logger = logging.getLogger(__name__)

POLL_SECONDS = 2.0
WAIT_SECONDS = 10.0  # How long a search waits for the first index.
MAX_RESULTS = 100
_MAX_REST_SECONDS = 10.0
_EMBED_QUERY_SECONDS = 2.0
_PROGRESS_SECONDS = 5.0
_RETRY_SECONDS = 60.0
_CANDIDATES = 40
_SPARE = 5  # Passages to take the place of those that are gone or not worth showing.
_SHOWN_PROBLEMS = 20
_LATIN = re.compile("[A-Za-z]+[ -@]+[A-Za-z]|^[ -~]*$")

AnyPath = str | os.PathLike[str]


class Documents:
    """Folders and files that an agent can search. Raises `ConfigError` for a missing path.

    As a `Service` it keeps the index in `cache_directory` current. Where nothing serves it, call
    `refresh` before searching. `names` are the agent's own, which `relevant` ignores in a message.
    """

    def __init__(
        self,
        paths: Iterable[AnyPath],
        cache_directory: AnyPath,
        *,
        embeddings: Embeddings | None = None,
        base_directory: AnyPath = ".",
        state_directory: AnyPath | None = None,
        names: Iterable[str] = (),
    ) -> None:
        base = Path(base_directory).absolute()
        self._roots = {os.path.normpath(p): base / os.path.expanduser(p) for p in paths}
        for root in self._roots.values():
            if not (os.path.isdir(root) or os.path.isfile(root)):
                raise ConfigError(f"knowledge: there is no file or folder at {visible(str(root))}")
        cache = Path(cache_directory).absolute()
        self._excluded = (cache, Path(state_directory or cache).absolute())
        key = hashlib.sha256(ascii((index.VERSION, sorted(self._roots.items()))).encode())
        self._index = index.Index(cache / f"documents-{key.hexdigest()[:16]}.db")
        self._embeddings = embeddings
        self._names = tuple(names)
        self._is_whole = False  # Whether every file has been seen to.
        self._indexing = trio.Lock()
        self._searching = trio.CapacityLimiter(2)
        self._problems: list[str] = []
        self._vectors: tuple[dict[int, int], Any] = ({}, None)  # Rows by digest, and the matrix.
        self._embedded: tuple[int, float] | None = None  # The contents that those are of.
        self._logged_at = -math.inf

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Index the documents and follow their changes. It starts at once; searches wait."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_repeat, self._read_changes)
            nursery.start_soon(_repeat, self._embed_changes)
            task_status.started()

    async def refresh(self) -> None:
        """Bring the index up to date, also beside another process. Raises `BackendError`."""
        await self._read_changes()
        try:
            await self._embed_changes()
        except BackendError as error:
            logger.warning("%s", error.detail)

    async def search(self, query: str, limit: int) -> Sequence[Passage]:
        """Return the best passages for any text, best first.

        Raises `BackendError` if the index cannot be used, or if nothing is found while the first
        index is still being made.
        """
        return await self._search(query, limit, None)

    async def relevant(self, text: str, limit: int) -> Sequence[Passage]:
        """Like `search`, but for a chat message: small talk and other subjects find nothing."""
        text = relevance.without_names(text, self._names)
        return await self._search(text, limit, relevance.key_terms(text))

    async def closeness(self, text: str) -> float | None:
        """Return the cosine of a message and its nearest passage, or None if it cannot be told."""
        await trio.lowlevel.checkpoint()
        text = relevance.without_names(text, self._names)
        cosines = await self._cosines(text, 1) if relevance.key_terms(text) else {}
        return max(cosines.values(), default=None)

    async def check(self) -> Sequence[Finding]:
        """Index the documents' words, and report how many there are and which were skipped."""
        try:
            await self._read_changes()
            total, _ = await self._index.run(index.contents)
        except BackendError as error:
            remedy = "Check that the cache's folder is writable and has room."
            return [Finding("failed", "knowledge", error.detail, remedy)]
        summary = f"{_count(total, 'passage')} in {visible(', '.join(self._roots))}"
        remedy = "" if total else "Add Markdown, text, reStructuredText, HTML or PDF files."
        return [
            Finding("ok" if total else "warning", "knowledge", summary, remedy),
            *(Finding("warning", "knowledge", problem) for problem in _first(self._problems)),
        ]

    async def _search(self, text: str, limit: int, keys: list[str] | None) -> list[Passage]:
        """Search, and given key terms, keep only the passages that are worth showing for them."""
        await trio.lowlevel.checkpoint()
        if keys == [] or not words.terms(text) or (limit := min(limit, MAX_RESULTS)) <= 0:
            return []
        try:
            return await self._search_once(text, limit, keys)
        except index.Lost:
            self._is_whole = False
            return await self._search_once(text, limit, keys)

    async def _search_once(self, text: str, limit: int, keys: list[str] | None) -> list[Passage]:
        if not self._is_whole:
            with trio.move_on_after(WAIT_SECONDS):
                await self._read_changes(only_first=True)
        is_whole, depth = self._is_whole, max(limit, _CANDIDATES)
        async with self._searching:
            ranked = await self._index.run(index.by_words, text, depth)
        cosines = await self._cosines(text, depth, ranked)
        best = list(words.fuse(ranked, list(cosines)[:depth]))[: limit + _SPARE]
        async with self._searching:
            found = await self._index.run(index.fetch, best, keys or ())
        passages = [
            passage
            for digest, (passage, matched) in found.items()
            if not keys or relevance.is_worth_showing(text, len(keys), matched, cosines.get(digest))
        ]
        if not is_whole and not passages:
            raise BackendError("not-ready", "the documents are still being indexed")
        return passages[:limit]

    async def _cosines(self, text: str, depth: int, also: Sequence[int] = ()) -> dict[int, float]:
        """Return the nearest passages' cosines by digest, best first, and then those of `also`."""
        (rows, matrix), model = self._vectors, self._embeddings
        # The default model knows only English, and finds all texts in another script alike.
        if not model or not rows or (model.model == DEFAULT_MODEL and not _LATIN.search(text)):
            return {}
        try:
            with trio.fail_after(_EMBED_QUERY_SECONDS):
                (vector,) = await model.embed([text])
        except (BackendError, trio.TooSlowError) as error:
            self._now_and_then(logging.WARNING, f"searching by words alone: {error!r}")
            return {}

        def compare() -> dict[int, float]:
            import numpy as np

            cosines, digests = np.einsum("ij,j", matrix, vector), list(rows)  # `@` takes all cores.
            nearest = [digests[row] for row in (-cosines).argsort()[:depth]]
            return {d: float(cosines[rows[d]]) for d in (*nearest, *also) if d in rows}

        return await trio.to_thread.run_sync(compare, limiter=self._searching)

    async def _read_changes(self, *, only_first: bool = False) -> None:
        async with self._indexing:
            if not (only_first and self._is_whole):
                try:
                    await self._read_changes_once()
                except index.Lost:
                    await self._read_changes_once()

    async def _read_changes_once(self) -> None:
        known = await self._index.run(index.stamps)
        found, problems = await trio.to_thread.run_sync(files.find, self._roots, self._excluded)
        self._is_whole &= bool(known) or not found  # The cache may have been deleted.
        # What is left of `known` is gone.
        changed = [file for file in found if known.pop(file.name, None) != file.stamp]
        await self._index.run(index.remove, known)
        done = count(1)

        async def keep(file: files.File, parts: Sequence[formats.Part] | str) -> None:
            await self._index.run(index.replace, file.name, file.stamp, parts)
            self._now_and_then(logging.INFO, f"read {next(done):,} of {len(changed):,} documents")

        await files.read_each(changed, keep)
        problems += await self._index.run(index.problems)
        told, self._problems = set(self._problems), problems
        for problem in _first([problem for problem in problems if problem not in told]):
            logger.warning("%s", problem)
        if changed or known or not self._is_whole:
            passages, _ = await self._index.run(index.contents)
            level = logging.INFO if passages else logging.WARNING
            counts = _count(passages, "passage"), _count(len(found), "document")
            logger.log(level, "indexed %s from %s", *counts)
        self._is_whole = True

    async def _embed_changes(self) -> None:
        """Embed the new passages, and load all vectors. Raises `BackendError`."""
        if not (model := self._embeddings):
            return
        await self._read_changes(only_first=True)
        if (contents := await self._index.run(index.contents)) == self._embedded:
            return
        try:
            (sample,) = await model.embed(["This loads the model before any search needs it."])
            done = 0
            while texts := await self._index.run(index.unembedded, model.model):
                vectors = (await model.embed(list(texts.values()), cache=False)).astype("float32")
                pairs = zip(texts, (vector.tobytes() for vector in vectors), strict=True)
                await self._index.run(index.add_vectors, model.model, pairs)
                done += len(texts)
                self._now_and_then(logging.INFO, f"embedded {done:,} of {contents[0]:,} passages")
            rows, data = await self._index.run(index.vectors, model.model)
        except BackendError as error:
            detail = f"new passages are searched by words alone: {error.detail}"
            raise BackendError(error.code, detail) from error
        import numpy as np  # Only now, since it belongs to an extra.

        matrix = np.frombuffer(data, "float32").reshape(-1, len(sample))
        self._vectors, self._embedded = (rows, matrix), contents

    def _now_and_then(self, level: int, message: str) -> None:
        if trio.current_time() >= self._logged_at + _PROGRESS_SECONDS:
            self._logged_at = trio.current_time()
            logger.log(level, "%s", message)


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    """Run a step for ever, resting longer after a slow one, so that a big folder costs little."""
    while True:
        started = trio.current_time()
        try:
            await step()
        except BackendError as error:
            logger.warning("%s", error.detail)
            await trio.sleep(_RETRY_SECONDS)
        rest = min(10 * (trio.current_time() - started), _MAX_REST_SECONDS)
        await trio.sleep(POLL_SECONDS + rest)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _first(problems: Sequence[str]) -> list[str]:
    more = len(problems) - _SHOWN_PROBLEMS
    shown = [visible(storable(problem)) for problem in problems[:_SHOWN_PROBLEMS]]
    return [*shown, f"skipped {more:,} more"] if more > 0 else shown
