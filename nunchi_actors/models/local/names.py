"""Finding people's names in text."""

import functools
import re

from nunchi_actors.contract import Snapshot

from .wording import UNSPACED, fold, words_of

# Korean and Thai attach particles to a name, so a letter of theirs also ends one.
_TWO_LETTERS = re.compile(rf"[^\W_{UNSPACED}\uac00-\ud7af\u0e00-\u0e7f]{{2}}")
_SHORTEST_STEM = 3


def own_names(snapshot: Snapshot) -> tuple[str, ...]:
    """All that people may call the agent: its names, its ids and its nickname in this room."""
    me = snapshot.self
    actor = snapshot.actors.get(me.actor_id)
    names = (*(me.names or ()), me.participant_id, me.actor_id, actor and actor.display_name)
    return tuple(dict.fromkeys(name for name in names if name and name.strip()))


def is_named(names: tuple[str, ...], text: str) -> bool:
    """Whether one of the names stands in the text as a whole word, in any case."""
    folded = fold(text)
    return any(_stands_alone(name, folded) for name in _spellings(names))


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


@functools.lru_cache(256)
def _spellings(names: tuple[str, ...]) -> set[str]:
    return {fold(name).strip().removeprefix("@") for name in names} - {""}


def _stands_alone(name: str, text: str) -> bool:
    start = text.find(name)
    while start >= 0:
        if not _is_inside_word(text, start) and not _is_inside_word(text, start + len(name)):
            return True
        start = text.find(name, start + 1)
    return False


def _is_inside_word(text: str, position: int) -> bool:
    return position > 0 and bool(_TWO_LETTERS.match(text, position - 1))
