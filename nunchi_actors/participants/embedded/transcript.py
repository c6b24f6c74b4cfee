"""Chooses what the embedded model answers, shows it a short chat, and tidies what it says.

A small model cannot follow JSON, each token is slow, and it answers whatever it is shown, in the
voice of whoever it saw last. So it is shown one question at a time, without the talk round it.
Of all that is recalled it gets a few sentences of one passage, and no past message or note.
"""

import re
from collections.abc import Mapping, Sequence

from nunchi_actors.contract import Message, Wake
from nunchi_actors.models.local.asked import Hearing, hear, leans_on_context
from nunchi_actors.ports import Passage, Say, Turn
from nunchi_actors.rules.names import is_named, shown_name
from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import shorten
from nunchi_actors.rules.words import terms

MAX_QUESTIONS = 8  # In one turn. Of more, the newest are answered.
_MESSAGES = 6
_CHARACTERS = 900
_OVERHEARD = 3
_OVERHEARD_CHARACTERS = 200
_PROFILE_CHARACTERS = 600
_EXCERPT_CHARACTERS = 700
_SOURCE = re.compile(r" \(Source: .*\)$", re.MULTILINE)
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c]|/?\w+>)")
_SENTENCES = re.compile(r".*[^\d\s][.!?](?=\s|$)", re.DOTALL)

Chat = list[dict[str, str]]


class Questions:
    """The messages that one turn has to answer, oldest first, and the answers so far.

    Where attention was unsure, or others spoke while the agent composed, the strict gate's rules
    decide what is for the agent. Where attention chose to wake it, it always answers something.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn, self._wake = turn, turn.wake
        self._hearings: Mapping[str, Hearing] = hear(turn.wake)
        self._messages = [e for e in turn.wake.events if isinstance(e, Message) and e.text.strip()]
        self._answers: dict[str, str] = {}
        new_ids = set(turn.new_event_ids or (turn.wake.trigger_event_id,))
        news = [m for m in self._messages if m.id in new_ids and m.id in self._hearings]
        asked = [message for message in news if self._hearings[message.id].is_asked]
        is_unsure = turn.wake.attention.source in ("DEFER", "ERROR_FALLBACK")
        if not (asked or is_unsure or turn.draft):
            cited = turn.wake.attention.evidence_event_ids or ()
            asked = [message for message in news if message.id in cited][-1:] or news[-1:]
        self.open = [m for m in asked if not self._is_completed_later(m)][-MAX_QUESTIONS:]
        self.why_none = self._hearings[news[-1].id].reason if news else "nothing new was said"

    def chat_for(self, question: Message) -> Chat:
        """Return the chat to complete: the agent's own exchanges, ending with the question."""
        profile = shorten(self._turn.instructions.strip(), _PROFILE_CHARACTERS)
        system = f"You are {_own_names(self._wake)[0]}, a helpful assistant in a chat. {profile}"
        chat = [{"role": "system", "content": f"{system.strip()} Answer in one or two sentences."}]
        asking = self._overheard(question) + self._speech(question)
        lines = [*self._exchanges_before(question), ("user", asking)]
        if passage := self.passage_for(question):
            if self._hearings[question.id].adds_to_previous:
                asking = "\n".join(text for role, text in lines[-2:] if role == "user")
            excerpt = _excerpt(passage.text, asking)
            lines = [("user", f"{excerpt}\n\nAnswer from the text above: {asking}")]
        for role, text in _newest(lines):
            text = _CONTROL_TOKEN.sub("< ", text)
            if chat[-1]["role"] == role:
                chat[-1]["content"] += f"\n{text}"
            elif role == "user" or len(chat) > 1:  # Templates expect a user to speak first.
                chat.append({"role": role, "content": text})
        return chat

    def answer(self, question: Message, text: str) -> None:
        """Keep an answer, and name the page that it was given for it."""
        if passage := self.passage_for(question):
            page = f", page {passage.page}" if passage.page else ""
            text += f" (Source: {passage.path}{page})"
        self._answers[question.id] = text

    def post(self) -> Say:
        """Join the answers, after those of a draft that still stands, and say whom each is for."""
        draft = self._turn.draft
        kept = [draft.text] if isinstance(draft, Say) and not self._is_draft_outdated() else []
        answered = [question for question in self.open if question.id in self._answers]
        if not kept and len(answered) == 1:
            return Say(self._answers[answered[0].id])
        lines = (
            f"@{shown_name(self._wake.actors, question.author_id)} {self._answers[question.id]}"
            for question in answered
        )
        return Say("\n".join([*kept, *lines]))

    def passage_for(self, question: Message) -> Passage | None:
        """Return the best passage. Those of a burst may have been found for another message."""
        passages = [hit for hit in self._turn.recalled if isinstance(hit, Passage)]
        if len(self._turn.new_messages) > 1 or self._turn.draft:
            wanted = set(terms(self._speech(question)))
            passages = [p for p in passages if 2 * _shared(wanted, p.text) >= len(wanted) > 0]
        return next(iter(passages), None)

    def _is_draft_outdated(self) -> bool:
        """Whether the question that it answers has been edited or corrected."""
        ids = [event.id for event in self._wake.events]
        seen = ids[: ids.index(self._wake.trigger_event_id) + 1]
        return any(m.id in seen or self._hearings[m.id].adds_to_previous for m in self.open)

    def _is_completed_later(self, message: Message) -> bool:
        following = self._messages[self._messages.index(message) + 1 :][:1]
        return any(
            m.id in self._hearings and self._hearings[m.id].adds_to_previous for m in following
        )

    def _exchanges_before(self, question: Message) -> list[tuple[str, str]]:
        """List what was asked of the agent and what it said, leaving out what went unanswered."""
        lines: list[tuple[str, str]] = []
        waiting: list[tuple[str, str]] = []
        for message in self._messages[: self._messages.index(question)]:
            hearing = self._hearings.get(message.id)
            if hearing and not (hearing.is_asked or message.id in self._answers):
                continue
            if hearing:
                waiting = waiting if hearing.adds_to_previous else []
                waiting.append(("user", self._speech(message)))
            if answer := self._answers.get(message.id) if hearing else _clipped(message.text):
                answer = _SOURCE.sub("", answer)  # Or the model would make up sources.
                lines, waiting = [*lines, *waiting, ("assistant", answer)], []
        return lines + waiting if self._hearings[question.id].adds_to_previous else lines

    def _overheard(self, question: Message) -> str:
        """Quote what people said just before, if the question makes no sense without it."""
        heard: list[str] = []
        others = set(self._wake.actors) - {self._wake.self.actor_id, question.author_id}
        names = tuple(shown_name(self._wake.actors, actor_id) for actor_id in others)
        if leans_on_context(question.text) or is_named(names, question.text):
            for message in reversed(self._messages[: self._messages.index(question)][-_OVERHEARD:]):
                if message.id not in self._hearings or self._hearings[message.id].is_asked:
                    break
                author = shown_name(self._wake.actors, message.author_id)
                heard.insert(0, f'{author} said "{shorten(message.text, _OVERHEARD_CHARACTERS)}".')
        return f"Earlier, {' '.join(heard)}\n" if heard else ""

    def _speech(self, message: Message) -> str:
        """Return the text without the call that opens it, which the model would echo."""
        text = _clipped(message.text)
        call = rf"^@?(?:{_any_of(_own_names(self._wake))})[:,]?\s+"
        return re.sub(call, "", text, flags=re.IGNORECASE)


def spoken(text: str, wake: Wake, *, finished: bool) -> str:
    """Return the agent's own words: no speaker's label, nobody else's lines, no half sentence."""
    own = _any_of(_own_names(wake))
    people = [shown_name(wake.actors, id) for id in wake.actors if id != wake.self.actor_id]
    speakers = _any_of([*_own_names(wake), *people])
    text = re.sub(rf"^(?:{own})\s*:\s*", "", strip_reasoning(text).strip(), flags=re.IGNORECASE)
    text, *invented = re.split(rf"\n(?:{speakers}):", text, maxsplit=1, flags=re.IGNORECASE)
    if people:
        text = _without_impersonation(text, _any_of(people))
    if finished or invented:
        return text.strip()
    if text.count("```") % 2:
        return f"{text}…\n```"
    return whole[0] if (whole := _SENTENCES.match(text)) else text and f"{text}…"


def _without_impersonation(text: str, people: str) -> str:
    """Drop another member's label, and each sentence in which the model claims to be them."""
    claim = rf"\b(?:i am|i['\u2019]m|my name is|speaking as) (?:{people})(?![\w'\u2019])"
    text = re.sub(rf"^(?:(?:{people})\s*:|as (?:{people}),)\s*", "", text, flags=re.IGNORECASE)
    sentences = re.split(r"(?<=[.!?\n])", text)
    return "".join(s for s in sentences if not re.search(claim, s, re.IGNORECASE)).lstrip()


def _excerpt(passage: str, question: str) -> str:
    """Return the stretch, from a sentence's or a row's start, that best matches the question."""
    wanted = set(terms(question))
    starts = [0, *(gap.end() for gap in re.finditer(r"(?<=[.!?|])\s+(?=[^a-z])|\n\n", passage))]
    runs = [passage[start : start + _EXCERPT_CHARACTERS] for start in starts]
    return max(runs, key=lambda run: _shared(wanted, run))


def _shared(wanted: set[str], text: str) -> int:
    return sum(term in text.casefold() for term in wanted)


def _newest(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    lines = lines[-_MESSAGES:]
    while len(lines) > 1 and sum(len(text) for _, text in lines) > _CHARACTERS:
        del lines[0]
    return lines


def _clipped(text: str) -> str:
    """Keep both ends of a long text, since the question may stand before a paste or after it."""
    text, half = text.strip(), _CHARACTERS // 2
    return text if len(text) <= _CHARACTERS else f"{text[:half]} … {text[-half:]}"


def _own_names(wake: Wake) -> list[str]:
    return [*filter(None, wake.self.names or ()), wake.self.participant_id]


def _any_of(names: Sequence[str]) -> str:
    return "|".join(map(re.escape, names))
