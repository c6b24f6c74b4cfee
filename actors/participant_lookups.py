"""A turn's look-ups: searches and tools that only read. Each is bounded, and noted for `why`."""

import math
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple, TypeVar

import trio
from attrs import evolve

from nunchi_actors.contract import strict_json
from nunchi_actors.errors import BackendError, TurnError
from nunchi_actors.kernel import attempt
from nunchi_actors.ports import (
    MAX_LOOK_UPS,
    Hit,
    Knowledge,
    Passage,
    PastMessage,
    Tool,
    ToolResult,
    ToolServer,
)
from nunchi_actors.rules.text import shorten, storable

T = TypeVar("T")

LOOK_UP_SECONDS = 120  # A tool server's own time-out is usually shorter.
UNASKED_SECONDS = 15
_FURTHER_SECONDS = 5  # After this, what the first queries found is enough.
MAX_RESULT_CHARACTERS = 64_000
_HITS = 8
_UNASKED_PASSAGES, _UNASKED_MESSAGES = 3, 2
_UNASKED_TEXTS = 6
_QUERY_CHARACTERS = 2000

# Searches the history that the room may see: for what, for how many, and without which events.
SearchHistory = Callable[[str, int, Collection[str]], Awaitable[Sequence[PastMessage]]]
_Search = Callable[[str, int], Awaitable[Sequence[Hit]]]


class Sources(NamedTuple):
    """Where an agent can look things up."""

    knowledge: Knowledge | None = None
    search_history: SearchHistory | None = None
    relevant_history: SearchHistory | None = None
    shares_rooms: bool = False
    tools: tuple[ToolServer, ...] = ()


class LookUps:
    def __init__(self, sources: Sources, note: Callable[[str, str], None]) -> None:
        self.can_search = bool(sources.knowledge or sources.search_history)
        self.searches_unasked = bool(sources.knowledge or sources.relevant_history)
        self.recalled: set[tuple[str, str]] = set()  # The room and id of each message shown.
        self._sources = sources
        self._note = note
        self._count = 0

    def close(self) -> None:
        """Let go of the turn, which would otherwise wait in a cycle for the garbage collector."""
        self._note = lambda kind, detail: None

    def tools(self) -> tuple[Tool, ...]:
        return tuple(tool for server in self._sources.tools for tool in server.look_ups())

    async def unasked(
        self, texts: Sequence[str], shown: Collection[str], *, has_history: bool
    ) -> tuple[Hit, ...]:
        """Return what bears on these messages, the first foremost. A failure costs only that.

        Each is searched for alone, or chatter would drown a question, and then all together,
        because a question may run over several lines.
        """
        knowledge, history = self._sources.knowledge, self._sources.relevant_history
        texts = [text for text in texts if text][:_UNASKED_TEXTS]
        queries = [text[-_QUERY_CHARACTERS:] for text in (*texts, "\n".join(texts[::-1])) if text]
        searches: list[tuple[_Search, int]] = []
        if knowledge:
            searches.append((knowledge.relevant, _UNASKED_PASSAGES))
        if history and (has_history or self._sources.shares_rooms):
            searches.append((lambda text, limit: history(text, limit, shown), _UNASKED_MESSAGES))
        hits: list[Hit] = []
        for search, limit in searches if queries else ():
            best = partial(_best_of_each, search, dict.fromkeys(queries), limit)
            found = await self._noted("recalled", "", best, self._describe, UNASKED_SECONDS)
            hits += () if isinstance(found, BackendError) else found
        return tuple(hits)

    async def search(self, query: str, shown: Collection[str]) -> Sequence[Hit]:
        if not self.can_search:
            raise TurnError("this agent has no documents and no memory to search")
        if not isinstance(query, str):
            raise TurnError(f"a query must be a string, not {type(query).__name__}")
        self._count_one()
        query = storable(query[:_QUERY_CHARACTERS])
        asked = f"search {strict_json(shorten(query, 200))}: "
        found = await self._noted(
            "look-up", asked, partial(self._search, query, shown), self._describe
        )
        if isinstance(found, BackendError):
            raise TurnError(f"the search failed: {found.detail}")
        return found

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        self._count_one()
        try:
            asked = f"{shorten(str(tool), 200)} {shorten(strict_json(dict(arguments)), 400)}: "
        except (TypeError, ValueError, RecursionError):
            return ToolResult("the arguments must be a JSON object", is_error=True)
        result = await self._noted("look-up", asked, partial(self._call, tool, arguments), _excerpt)
        return (
            ToolResult(result.detail, is_error=True) if isinstance(result, BackendError) else result
        )

    async def _search(self, query: str, shown: Collection[str]) -> Sequence[Hit]:
        knowledge, history = self._sources.knowledge, self._sources.search_history
        passages = await knowledge.search(query, _HITS) if knowledge else ()
        return interleave(passages, await history(query, _HITS, shown) if history else ())[:_HITS]

    async def _call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        for server in self._sources.tools:
            if isinstance(tool, str) and tool.startswith(f"{server.name}."):
                result = await server.look_up(tool, arguments)
                return evolve(result, text=storable(shorten(result.text, MAX_RESULT_CHARACTERS)))
        offered = ", ".join(each.name for each in self.tools()) or "none"
        return ToolResult(f"there is no such look-up; on offer: {offered}", is_error=True)

    def _count_one(self) -> None:
        if self._count >= MAX_LOOK_UPS:
            raise TurnError(f"a turn may look things up {MAX_LOOK_UPS} times, and no more")
        self._count += 1

    async def _noted(
        self,
        kind: str,
        asked: str,
        look_up: Callable[[], Awaitable[T]],
        describe: Callable[[T], str],
        seconds: float = LOOK_UP_SECONDS,
    ) -> T | BackendError:
        began, answer = trio.current_time(), "the turn ended first"
        try:
            found = await attempt(look_up, seconds)
            answer = (
                f"failed: {found.detail}" if isinstance(found, BackendError) else describe(found)
            )
            return found
        finally:
            if asked or answer:
                milliseconds = (trio.current_time() - began) * 1000
                self._note(kind, f"{asked}{answer or 'nothing found'} ({milliseconds:.0f} ms)")

    def _describe(self, hits: Sequence[Hit]) -> str:
        """Name the hits without their text, which must not outlive the message that holds it."""
        names = []
        for hit in hits:
            if isinstance(hit, Passage):
                names.append(hit.path + (f" ({hit.heading})" if hit.heading else ""))
            else:
                names.append(f"message {hit.event_id} in {hit.room}")
                self.recalled |= {(m.room, m.event_id) for m in (*hit.before, hit, *hit.after)}
        return "; ".join(names)


def interleave(*rankings: Sequence[Hit]) -> list[Hit]:
    """Merge rankings whose scores cannot be compared, by taking from each in turn."""
    return [hit for hit in chain.from_iterable(zip_longest(*rankings)) if hit]


async def _best_of_each(search: _Search, queries: Iterable[str], limit: int) -> list[Hit]:
    """Search for each query, and return their best hits, each once. Slow ones are left out."""
    rankings: list[Sequence[Hit]] = []
    deadline = trio.current_time() + _FURTHER_SECONDS
    for query in queries:
        with trio.move_on_at(deadline if rankings else math.inf):
            rankings.append(await search(query, limit))
    hits = interleave(*rankings)
    return [hit for at, hit in enumerate(hits) if hit not in hits[:at]][:limit]


def _excerpt(result: ToolResult) -> str:
    size = "an error" if result.is_error else f"{len(result.text):,} characters"
    return f"{size}, {strict_json(shorten(result.text, 300))}"
