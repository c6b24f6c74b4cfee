"""Learning the lexicon: how rare each word is, and what it says of the talk around it."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from attrs import frozen
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from nunchi_actors.contract import Message
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.models.local.features import CONTEXT
from nunchi_actors.models.local.names import stem
from nunchi_actors.models.local.wording import RAREST, Lexicon, Reader, Scores, words_of

_MIN_USES = 40
_MIN_ROOMS = 20  # So that no regular's nickname passes for a word.
_ENGAGES_WITHIN = 7
_STRENGTH = Scores(invites=0.5, draws_in=1, responds=1, aimed=1, engages=0.5)  # scikit-learn's C.


@frozen
class _Example:
    room: str
    terms: set[str]
    targets: dict[str, bool]  # By the name of a score. One that is missing is unknown.


class LexiconTrainer:
    def __init__(self, log: Log) -> None:
        rooms: dict[str, list[Message]] = defaultdict(list)
        for room, message in log.messages():
            rooms[room].append(message)
        self._rarities = _rarities(rooms.values())
        reader = Reader(Lexicon(self._rarities, {}))
        examples = [e for room, talk in rooms.items() for e in _examples(log, room, talk, reader)]
        terms = _widespread([(example.room, example.terms) for example in examples])
        self._terms = sorted(terms)
        vectorizer = CountVectorizer(analyzer=list, vocabulary=self._terms, dtype=np.float64)
        self._matrix = normalize(vectorizer.transform([example.terms for example in examples]))
        self._rooms = [example.room for example in examples]
        self._targets = {
            name: np.array([example.targets.get(name, -1) for example in examples], dtype=int)
            for name in Scores._fields
        }

    def fit(self, *, without: Collection[str] = ()) -> Lexicon:
        """The lexicon learned from all rooms but these."""
        allowed = np.array([room not in without for room in self._rooms])
        columns = []
        for name, strength in _STRENGTH._asdict().items():
            rows = allowed & (self._targets[name] >= 0)
            model = LogisticRegression(C=strength, solver="liblinear", tol=0.01, random_state=0)
            columns.append(model.fit(self._matrix[rows], self._targets[name][rows]).coef_[0])
        hundredths = np.rint(np.array(columns).T * 100).astype(int).tolist()
        return Lexicon(self._rarities, dict(zip(self._terms, hundredths, strict=True)))


def _rarities(rooms: Collection[list[Message]]) -> dict[str, float]:
    texts = [(str(n), set(words_of(m.text))) for n, talk in enumerate(rooms) for m in talk]
    uses = _widespread(texts)
    authors = Counter(name for talk in rooms for name in {stem(m.author_id) for m in talk})
    spread = Counter(word for talk in rooms for word in {w for m in talk for w in words_of(m.text)})
    return {
        word: round(min(RAREST, math.log(len(texts) / uses[word])), 2)
        for word in sorted(uses)
        if 2 * authors[word] < spread[word]  # Otherwise it is mostly somebody's name.
    }


def _widespread(texts: Sequence[tuple[str, set[str]]]) -> dict[str, int]:
    """How often each term is used, for those that are used often and in many rooms."""
    uses: Counter[str] = Counter()
    by_room: dict[str, set[str]] = defaultdict(set)
    for room, terms in texts:
        uses.update(terms)
        by_room[room] |= terms
    rooms = Counter(term for terms in by_room.values() for term in terms)
    return {term: n for term, n in uses.items() if n >= _MIN_USES and rooms[term] >= _MIN_ROOMS}


def _examples(log: Log, room: str, talk: list[Message], reader: Reader) -> Iterator[_Example]:
    labels, people = log.labels, {stem(message.author_id) for message in talk}
    wordings = [reader.read(message.text) for message in talk]
    aims = [
        w.first if w.first in people and (w.salute or w.first in w.unusual) else None
        for w in wordings
    ]
    answers = [labels.answered_by.get((room, message.id), set()) for message in talk]
    for index, message in enumerate(talk):
        is_labelled = labels.covers(key := (room, message.id))
        targets = {"aimed": aims[index] is not None}
        if is_labelled:
            soon = range(index + 1, min(len(talk), index + 1 + _ENGAGES_WITHIN))
            targets["engages"] = any(message.author_id in answers[n] and not aims[n] for n in soon)
        answerers = answers[index] if is_labelled else _addressed_next_by(talk, aims, index)
        targets["invites"] = bool(answerers)
        if not aims[index]:
            present = {earlier.author_id for earlier in talk[max(0, index - CONTEXT) : index]}
            targets["draws_in"] = bool(answerers - present)
            if is_labelled:
                targets["responds"] = key in labels.responses
        yield _Example(room, reader.terms(message.text), targets)


def _addressed_next_by(talk: list[Message], aims: list[str | None], index: int) -> set[str]:
    """Where nobody labelled the links: who names the author before the author speaks again."""
    author, answerers = talk[index].author_id, set()
    for later in range(index + 1, min(len(talk), index + CONTEXT)):
        if talk[later].author_id == author:
            break
        if aims[later] == stem(author):
            answerers.add(talk[later].author_id)
    return answerers
