"""Reads one message's text: its words, its names, and whether it asks a question."""

import functools
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from attrs import frozen

from nunchi_actors.rules.names import FILLERS, UNSPACED

_READ_CHARACTERS = 280  # Words are taken from the start only, which bounds the time.
_CACHED_TEXTS = 4096
RAREST = 8.0  # The rarity of a word that the lexicon does not list.
_COMMON = 4.5  # A word that is less rare than this says nothing about the topic.

# Characters that are written without spaces are taken in pairs.
_WORD = re.compile(rf"[^\W_{UNSPACED}]+|[{UNSPACED}]{{1,2}}")
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_LINK = re.compile(r"https?://\S+")
# "sam: ...", "sam, ..." or "@sam ...", whether or not there is a Sam.
_SALUTE = re.compile(r"\s*(?:(@)\S|[^\s:,]{2,32} ?(?:([:>\uff1a])(?![/()DP])|[,\uff0c]))")
_QUESTION_MARK = re.compile("[?\uff1f\u061f\u00bf\u037e\u055e\u2753]|[吗嗎呢か까][。.]?$")
_UNMARKED_QUESTION = re.compile(
    r"\b(?:any(?:one|body)|any (?:ideas?|clues?|tips)|(?:can|could|would) some(?:one|body)"
    r"|how (?:do|can|would|should) (?:i|we|you)|need (?:some )?help|please help)\b"
    r"|^(?:(?:who|what|when|where|why|which|how) (?:s|is|are|was|do|does|did|can|should)"
    r"|(?:is|are) there|does|(?:can|should) (?:i|we))\b"
)
# Every match of the above has one of these words, and a set is far quicker to ask.
_ASKING = frozenset(
    {"any", "anyone", "anybody", "someone", "somebody", "help", "there", "does", "can", "should"}
    | {"who", "what", "when", "where", "why", "which", "how"}
)

_SHORTEST_STEM = 3
# Words that say nothing of what a message is about.
_EMPTY_WORDS = FILLERS | frozenset(
    """a about again all am an any anybody anyone anything are around as ask at be been can could
    d did didn do does doesn don everyone folks for from get go got guys had has have he help her
    here him his how http i idea ideas if in interesting is isn it its just know like ll m many me
    much my need not of on one or our out plz problem question quick re really s she should some
    somebody someone something t that the their them there these they this those to too true up us
    ve very was we were what when where which who why will with would wow you your""".split()  # noqa: SIM905
)
_ENGLISH_SHARE = 0.5  # Of a text's words that the lexicon must list.


class Scores(NamedTuple):
    """What the words alone say, as log odds. Each is a linear model over the `terms`."""

    invites: float  # Somebody will answer this.
    draws_in: float  # Somebody who has been silent will answer it.
    responds: float  # It answers somebody.
    aimed: float  # It is the kind of thing that is said to one person.
    engages: float  # Its author is about to answer a message that names nobody.


_NO_SCORES = Scores(0, 0, 0, 0, 0)


@frozen
class Lexicon:
    rarities: Mapping[str, float]  # The ordinary words, with minus the log of their frequency.
    weights: Mapping[str, Sequence[int]]  # By term: hundredths, in the order of `Scores`.


class Wording(NamedTuple):
    topic: frozenset[str]  # The words that are not common.
    unusual: frozenset[str]  # The words that are not ordinary, which may be names.
    first: str
    last: str
    salute: int  # How surely it opens with somebody's name: 2 for "x:" or "@x", 1 for "x,".
    asks: int  # 2 with a question mark, 1 for a question without one.
    size: int
    is_command: bool
    scores: Scores


def words_of(text: str) -> list[str]:
    """Split a short text into words. Accents are kept, as they were in training."""
    folded = (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()
    return (_ASCII_WORD if folded.isascii() else _WORD).findall(folded)


def content_words(text: str) -> set[str]:
    """Return the words, at the text's start, that could say what it is about."""
    return set(_parse(_clipped(text))[0]) - _EMPTY_WORDS


class TextReader:
    """Reads texts with one lexicon. A message is in many snapshots, so the latest are cached."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._rarities = lexicon.rarities
        self._weights = lexicon.weights
        self._ordinary = frozenset(lexicon.rarities)
        self._common = frozenset(w for w, rarity in lexicon.rarities.items() if rarity < _COMMON)
        self._cached = functools.lru_cache(_CACHED_TEXTS)(self._read)

    def read(self, text: str) -> Wording:
        return self._cached(text if len(text) <= _READ_CHARACTERS else _clipped(text))

    def is_english(self, text: str) -> bool:
        """Whether enough of the text's words are ordinary English ones."""
        words = _parse(_clipped(text))[0]
        listed = sum(word in self._ordinary for word in words)
        return listed >= _ENGLISH_SHARE * len(words) and not _EMPTY_WORDS.isdisjoint(words)

    def forget(self) -> None:
        self._cached.cache_clear()

    def terms(self, text: str) -> set[str]:
        """All that a lexicon could weigh in this text."""
        return self._terms(*_parse(_clipped(text)))

    def overlap(self, topic: frozenset[str], other: frozenset[str]) -> float:
        """The summed rarity of the words that two texts share."""
        if topic.isdisjoint(other):
            return 0.0
        # Rounded, because the order of a set would otherwise show in the last digit.
        return round(sum([self._rarities.get(word, RAREST) for word in topic & other]), 2)

    def _read(self, text: str) -> Wording:
        words, salute, asks = _parse(text)
        scores = _NO_SCORES
        if rows := list(filter(None, map(self._weights.get, self._terms(words, salute, asks)))):
            scale = 100 * math.sqrt(len(rows))
            scores = Scores(*[sum(column) / scale for column in zip(*rows, strict=True)])
        topic = frozenset(words) - self._common
        first, last = (words[0], words[-1]) if words else ("", "")
        size, is_command = len(text.encode(errors="replace")), text.startswith("!")
        unusual = topic - self._ordinary
        return Wording(topic, unusual, first, last, salute, asks, size, is_command, scores)

    def _terms(self, words: list[str], salute: int, asks: int) -> set[str]:
        """The words and their pairs, without the name that the message may open with."""
        if words and (salute == 2 or words[0] not in self._ordinary):
            words = words[1:]
        marked = ["^", *words, "?" if asks == 2 else "$"]
        return {*marked, *map(" ".join, pairwise(marked))}


def has_question_mark(text: str) -> bool:
    return bool(_QUESTION_MARK.search(_LINK.sub("", text)))


def _clipped(text: str) -> str:
    """The start of a long message, marked as a question if it ends with one."""
    if len(text) <= _READ_CHARACTERS:
        return text
    asks = has_question_mark(text[-_READ_CHARACTERS:])
    return text[:_READ_CHARACTERS] + (" ?" if asks else "")


def _parse(text: str) -> tuple[list[str], int, int]:
    """The words, the salute and the question, as `Wording` has them."""
    prose = _LINK.sub(" http ", text) if "://" in text else text
    words = words_of(prose)
    salute = _SALUTE.match(prose)
    if "?" in prose or (not prose.isascii() and _QUESTION_MARK.search(prose)):
        asks = 2
    else:
        asks = not _ASKING.isdisjoint(words) and bool(_UNMARKED_QUESTION.search(" ".join(words)))
    return words, 0 if not salute else 2 if salute[1] or salute[2] else 1, asks


@functools.lru_cache(4096)
def stem(name: str) -> str:
    """The word by which a name is known: `sam` for "Sam Lee", "_sam_" and "sam|away"."""
    words = words_of(name)
    return next((word for word in words if len(word) >= _SHORTEST_STEM), words[0] if words else "")


def resembles(word: str, name_stem: str) -> bool:
    """Whether a word could be the name cut short, lengthened, or mistyped after its start."""
    if len(word) < _SHORTEST_STEM or len(name_stem) < _SHORTEST_STEM:
        return False
    return word in name_stem or name_stem in word or word[:4] == name_stem[:4]
