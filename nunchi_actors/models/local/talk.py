"""A snapshot reduced to who said what to whom.

A reply, a mention and a name in the text all become an addressee. That is how a gate that
learned on IRC, which has only the last, can read a room that has all three.
"""

from typing import NamedTuple

from nunchi_actors.contract import Message, Snapshot

from .wording import TextReader, Wording, own_names, resembles, stem

STRANGER = ""  # The addressee who is not in the snapshot. No actor id is empty.


class TalkLine(NamedTuple):
    message: Message
    author: str
    to: set[str]
    wording: Wording


class Talk:
    """The messages of one snapshot as `lines`, oldest first."""

    def __init__(self, snapshot: Snapshot, reader: TextReader) -> None:
        self.me = snapshot.self.actor_id
        self.names = own_names(snapshot)
        self.reader = reader
        self.bots = {id for id, actor in snapshot.actors.items() if actor.kind == "bot"}
        # An id such as "discord:actor:1" is no name, and its first word is everybody's.
        self._own_stems = {stem(name) for name in self.names if ":" not in name} - {""}
        self._actors_by_stem = {
            stem(actor.display_name or actor_id): actor_id
            for actor_id, actor in snapshot.actors.items()
            if actor.display_name or ":" not in actor_id
        } | dict.fromkeys(self._own_stems, self.me)
        self._actors_by_stem.pop("", None)
        self._stems = frozenset(self._actors_by_stem)
        messages = [event for event in snapshot.events if isinstance(event, Message)]
        self.authors = {message.id: message.author_id for message in messages}
        self.lines = [self._line(message) for message in messages]

    def nearly_names_me(self, wording: Wording) -> bool:
        ends = wording.unusual.intersection((wording.first, wording.last))
        return any(resembles(word, own) for word in ends for own in self._own_stems)

    def spoken_to(self, line: TalkLine) -> set[str]:
        """Its addressees, without those who are only spoken of: "is Sam back?" asks the room."""
        if not line.to:
            return line.to
        message, wording = line.message, line.wording
        replied_to = self.authors.get(message.reply_to_event_id or "", STRANGER)
        at_an_end = {self._actors_by_stem.get(word) for word in (wording.first, wording.last)}
        called = {STRANGER, replied_to, *message.mentioned_actor_ids, *(at_an_end - self.bots)}
        return line.to & called.union(self._saluted(wording) if wording.salute else ())

    def _line(self, message: Message) -> TalkLine:
        wording = self.reader.read(message.text)
        to = set(message.mentioned_actor_ids)
        if target := message.reply_to_event_id:
            to.add(self.authors.get(target, STRANGER))
        for word in self._stems & wording.unusual:
            to.add(self._actors_by_stem[word])
        if wording.salute and not to:
            to.update(self._saluted(wording))
        to.discard(message.author_id)
        return TalkLine(message, message.author_id, to, wording)

    def _saluted(self, wording: Wording) -> tuple[str, ...]:
        # Somebody whose name is an ordinary word, like "will", is meant only by "will: ...".
        if named := self._actors_by_stem.get(wording.first):
            return (named,)
        if wording.first not in wording.unusual:
            return ()
        for name_stem, actor_id in self._actors_by_stem.items():
            if resembles(wording.first, name_stem):
                return (actor_id,)
        # "Hola, ..." and "Bonjour, ..." greet the room, so a comma alone names no stranger.
        return (STRANGER,) if wording.salute == 2 else ()
