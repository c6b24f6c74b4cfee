"""The strict gate: tells what is asked of the agent or of the room from talk between people.

It is for a model that answers whatever it is shown, so doubt means keeping out. Names, mentions
and replies work in any language. The rest reads English.
"""

import re
from typing import NamedTuple

from nunchi_actors.contract import Message, Snapshot, seconds_of
from nunchi_actors.rules.listening import Conversation, both_ends
from nunchi_actors.rules.names import FILLERS, GREETINGS, fold, is_named, is_spoken_to
from nunchi_actors.rules.text import shorten

from .reply_model import shipped
from .wording import content_words, has_question_mark, resembles

_RECENT_LINES = 4
_RECENT_SECONDS = 300
_NAME_CHARACTERS = 40

_FILLER = "|".join(sorted(FILLERS))
_EVERYBODY = "all|everyone|everybody|anyone|anybody|folks|guys|team|people|friends|gang|here|there"
_PREAMBLE = re.compile(
    rf"(?:\W*(?:{_FILLER}|{_EVERYBODY}|(?:\w+ ){{0,2}}question(?: for (?:the )?\w+)?(?= ?[,:-])"
    r"|by the way|out of (?:curiosity|interest)|just (?:curious|wondering)|unrelated|off topic"
    r"|i'?m (?:curious|wondering)|random(?:ly)?|side note"
    r")\b)*\W*"
)
_NEW_SUBJECT = re.compile(r"\b(?:question|unrelated|off topic|curious|curiosity|by the way|btw)\b")
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\w))+[.!?\n]*")
_WH = r"(?:who|what|when|where|why|which|how)"
_UNMARKED_QUESTION = re.compile(
    rf"{_WH}(?:'?s| (?:is|are|was|were|do|does|did|can|should|would|to|many|much|long|far))\b"
    r"|(?:is|are) there\b|(?:can|could|would|do) you\b"
    r"|(?:(?:does|can|could|would) )?(?:any|some)(?:one|body) (?:here )?"
    r"(?:know|tell|explain|help|recommend|remember)\b"
)
_REQUEST = re.compile(
    r"(?:tell me(?! about it)|give me|show me|explain|write|list|name|translate|define|describe"
    r"|summari[sz]e|recommend|suggest|convert|calculate|another one|one more|go on|try again"
    r"|in (?:simpler|plain|fewer|other) \w+|more details?|an(?:other)? example|tell me more)\b"
)
# Orders that people give to an assistant, and hardly ever to each other.
_TASK = re.compile(
    r"(?:explain|translate|define|convert|calculate|summari[sz]e) (?!yourself|the plan)"
    r"|(?:tell|give|write) (?:me |us )?an? (?:\w+ )?(?:joke|fact|poem|haiku|riddle|synonym)"
)
_TO_THE_ROOM = re.compile(
    r"\b(?:any(?:one|body)|some(?:one|body)|any of you|any (?:ideas?|tips|advice|suggestions?"
    r"|recommendations?)|who (?:here )?knows|question for (?:the|every|all|you all)\w*"
    r"|you (?:all|guys|folks) know)\b"
)
_WANTS_KNOWLEDGE = re.compile(
    r"\b(?:knows?|explain|tell me|remind me|remember|recommend\w*|suggest\w*|ideas?|tips|advice)\b"
)
# Only a person can answer these, even when they are put to the whole room.
_SOCIAL = re.compile(
    r"\b(?:wants?|wanna|fancy|up for|down for|in for|free|around|coming|going|join|else|seen?"
    r"|watch(?:ed|ing)?|catch|hungry|doing|plans|need anything|mind|borrow|lend|grab|bring|take"
    r"|cover|left|hear me|spare)\b|\bis any(?:one|body) (?:using the|there|here\W*$)"
    r"|\bany(?:one|body) (?:have|got) an? (?!good|link|recipe|example)\w+\W*$"
    r"|\b(?:did|has) (?:any|some)(?:one|body) (?!ever|tried|used|got|had)"
    r"|\b(?:can|could|would) (?:any|some)(?:one|body) (?!help|give me an?|list|name|show|trans)"
    r"|, any(?:one|body)\b|^\w+ any(?:one|body)\W*$"
)
# Asked of the room, but about its own people, things or plans.
_LOCAL_KNOWLEDGE = re.compile(
    r"\b(?:knows?|remember) (?:where my|the wi-?fi|(?:where|when|if|whether|what time) .*"
    r"\b(?:we|our|today|tonight|tomorrow|still on|meeting|standup|the office|is (?:back|coming)))\b"
)
_TO_COMPANY = re.compile(
    r"\b(?:every(?:one|body)|you (?:two|both|all)|y'?all|guys|folks)\b|^\w+ (?:all|team)\W*$"
    r"|\bany(?:one|body) (?:wants?|wanna|fancy|up for|free|coming|else)\b|\bare we (?:still|on)\b"
)
_YOU = re.compile(r"\b(?:you|your|yours|u|ur|ya|y'?all|everyone|everybody)\b")
_ANYBODY_AS_YOU = re.compile(
    r"(?<=how do )you (?:say|spell) .*|(?:(?<=how do )|(?<=how long do )|(?<=how would ))you"
    r"(?! know| feel| like| mean| two| both)|\byou (?:call an?|get (?:when|if|by)) .*"
    r"|(?<=^why do )we\b|(?<=happens if )you\b|(?<=happens when )you\b|(?<=should )you(?= \w+ an? )"
)
# What "you" is asked when it is the agent, as against "have you been?" or "how's your mum?".
_YOU_THE_AGENT = re.compile(
    r"\b(?:(?:can|could|would) you|you (?:sure|mean|know|think|say|recommend|suggest|do)"
    r"|are you (?:an?|real|human)|(?:who|what) (?:are|made) you\W*$|your (?:name|source|answer))"
)
# What people ask each other, wherever it comes: "how was the dentist?", "coffee?"
_CHAT = re.compile(
    rf"how(?:'?s| is| was| were| are) (?:things|work|life|it going|(?:the|your) (?:new )?\w+\W*$)"
    rf"|(?!{_WH}|really|seriously|meaning|examples?|sources?|more|another)\w+\W*$"
    r"|who(?:'?s| is) (?:got|\w+ing)\b"
    r"|what(?:'?s| is) (?:(?:up|with)\b|\w+ (?:doing|up to)\b)"
    r"|when (?:did|does|is) \w+ (?:leave|arrive|get|back)\b"
)
# The speakers' own lives and plans, of which a model knows nothing.
_OUR_AFFAIRS = re.compile(
    r"\b(?:we|(?<!the )us|our|ours|let's|today|tonight|tomorrow|yesterday|later|weekend|yet|still"
    r"|(?:last|this|next) (?:night|week|morning|afternoon|evening|time)"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|lunch|dinner|meeting|standup|the office"
    r"|(?:status|eta|deadline|agenda) (?:of|on|for)"
    r"|(?:can|could|may|shall|should|mind if) i (?:join|come|bring|borrow|book|tag|grab|have))\b"
)
_POINTS_BACK = re.compile(
    r"\b(?:he|she|they|him|her|them|his|their|it|its|that|this|those|these|ones|else|instead"
    r"|one(?! \w+\W*$)|(?<!is )(?<!are )there|here|then|though)\b"
)
_DUMMY_IT = re.compile(
    r"\bit (?:take|mean|possible|safe|true that|better to|bad to|normal)\b.*|\bdo they \w+ in\b"
    rf"|(?<=\w),? and {_WH}\b.*|\b(?:the|an?) (?:\w+ ){{1,2}}that (?=\w+ \w)"
)
_HOW_TO = re.compile(
    r"how (?:\w+ )?(?:(?:do|can|should|would) (?:i|people|one)|to)\b(?! get there)"
    r"|is there an? (?:\w+ )?way\b|what(?:'?s| is) (?:the \w+est|a good) way\b"
)
# The forms in which people ask for a fact, as against "how was the trip?" or "where's the key?".
_FACTUAL = re.compile(
    r"(?:in )?(?:what|which) (?:year|century|country|city|language|planet|element|animal|command"
    r"|colou?r|time zone|continent|currency)\b|(?:where|when|how) (?:was|did) .+ (?:born|die)\b"
    r"|(?:what|who|which)(?:'?s| is| are| was| were) (?:an? |the (?:[\w-]+ ){1,3}"
    r"(?:of|between|in|on|to|for) |the (?:\w+est|best|most|first) |\d|(?!the |up|for |new|going"
    r"|got |happening|wrong|next|coming|in|on|my|so |\w+ing\W*$|\w+ing )\w+)"
    r"|what(?:'?s| is) the \w+ that \w+ \w"
    r"|what (?:does|do) .+ (?:mean|stand for|do|eat)\b|what causes\b|which is \w+er\b"
    r"|who (?:wrote|invented|discovered|painted|composed|directed|founded|created|sang)\b"
    r"|how (?:many|much) .*\b(?:in|does|do|is|are)\b \w|how (?:does|do) .+ work\b"
    r"|how (?:far|tall|high|deep|big|fast|hot|heavy) (?:is|are|can|does)\b|how long does it take\b"
    r"|why (?:is|are|do|does) |when (?:did|was|were) |where (?:is|are) (?!the |my )"
)
# What one looks up, even in the middle of talk about the same thing.
_REFERENCE = re.compile(
    r"what(?:'?s| is| are) the (?:capital|population|currency|difference|meaning|\w+est)"
    r"|what (?:does|do) .+ (?:mean|stand for)\b|how (?:do|would) people|.* born\W*$"
    r"|who (?:wrote|invented|discovered|painted|composed|directed|founded)\b|which is \w+er\b.* or "
)
# What ties any other question to the moment: "did the parcel come?", "who's driving?"
_AT_HAND = re.compile(
    r"\b(?:i|me|my|any|got|left|wants?|did|was|were|has|have|had|will|again|now|already|what time"
    r"|what about|how about|the (?!(?:[\w-]+ ){1,2}(?:of|between) |\w+est |most |best ))\b"
    r"|\w{2}ing\W*$"
)
_ASKS_IN_FULL = re.compile(rf"(?:(?:in|at|on|by|for) )?(?:{_WH}|is|are|do|does|can|should)\b")
# A question that names the agent, and wants people's view of it.
_GOSSIP = re.compile(r"(?:why |how )?(?:is|was|has|did|should)(?:n'?t)?\b|.*\b(?:anyone|we)\b")
# After the agent's name, a question with no mark: "should I go", "can dogs swim", "is Pluto big".
_INVERTED = re.compile(
    r"\W*\w+ (?:(?:is|was|does|did|has|can|could|should|will|would) (?:[iI]|we|there)\b"
    r"|(?:is|was|does|did|has|can|could|should|will|would) [A-Z]\w* (?!\w+ly\b)\w"
    r"|(?:can|could|should|will|would) (?:it|an?|the|(?!always)\w+[^\Wsu]s) |is it \w)"
)
_HINT = re.compile(r"\W*(?:maybe|perhaps|i wonder if|i bet) \S+ (?:knows|can|could)\b")
_CARRIES_ON = re.compile(r"\W*(?:and|what about|how about|why|how come|are you sure)\b")
_CORRECTION = re.compile(r"\W*(?:(?:sorry|oops|no|wait)\W+)*i meant?\b")
# Somebody who has not spoken yet: "jo, ...", "hey jo ...", "@jo ..." or "..., jo?".
_GREETED = re.compile(rf"^\W*(?:(?:{_FILLER})\W+)*?(?:{'|'.join(GREETINGS)}),? (\w+)|(?<!\w)@(\w+)")
_SET_OFF = re.compile(rf"^\W*(?:(?:{_FILLER})\W+)*+(\w+)[,:]\s|\byou\b.*, (\w+)\W*$")
_ASKED_IN_PERSON = re.compile(
    r"^\W*(\w+),? (?:(?:did|have|are|were|will) (?:you|u|we)|how(?:'s| was| were| are| did))\b"
)
_NOT_A_NAME = re.compile(
    rf"{_FILLER}|{_EVERYBODY}|bot|assistant|buddy|friend|mate|whats|trivia|\w+(?:ing|ly|ous|ful|ed)"
    rf"|\w*\d\w*|{_WH}"
)


class Hearing(NamedTuple):
    """Whether one message is for the agent to answer, and why."""

    is_asked: bool
    reason: str
    is_open: bool = False  # It is put to the room.
    adds_to_previous: bool = False  # It completes or corrects its author's last message.


def hear(snapshot: Snapshot) -> dict[str, Hearing]:
    """Return a hearing for each message that is not the agent's own, by event id."""
    return _Listener(snapshot).hearings


def leans_on_context(text: str) -> bool:
    """Whether the text makes no sense without what was said before it, like "is that true?"."""
    plain = _plain(text)
    return bool(_POINTS_BACK.search(_DUMMY_IT.sub("", plain)) or _OUR_AFFAIRS.search(plain))


class _Listener:
    """Reads a snapshot from its oldest message on, keeping track of who is talking with whom."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._room = room = Conversation(snapshot)
        self._is_direct = snapshot.room.kind == "direct"
        self._people = {
            id for id, actor in snapshot.actors.items() if actor.kind != "bot" and id != room.me
        }
        self._answered: set[str] = set()  # Those whom the agent's last post answered.
        self._since_agent: list[Message] = []
        self.hearings: dict[str, Hearing] = {}
        for message in room.messages:
            if message.author_id != room.me:
                self.hearings[message.id] = self._hear(message)
                self._since_agent.append(message)
            elif self._since_agent:
                askers = {m.author_id for m in self._since_agent if self.hearings[m.id].is_asked}
                self._answered = askers or {self._since_agent[-1].author_id}
                self._since_agent = []

    def _hear(self, message: Message) -> Hearing:
        room, text = self._room, _plain(message.text)
        question = _question_in(text)
        if self._is_direct:
            return self._asked(message, "a direct message")
        if room.me in (*message.mentioned_actor_ids, room.replied_to(message)):
            return self._asked(message, "addressed to the agent")
        if is_spoken_to(room.names, message.text) or self._opens_with_a_call(message):
            return self._asked(message, "addressed to the agent")
        if addressed := room.others_addressed(message):
            return Hearing(False, f"addressed to {room.name_of(addressed[0])}")
        if message.author_id not in self._people:
            return Hearing(False, "a bot's message that is not addressed to the agent")
        is_alone = self._people == {message.author_id}
        stranger = _stranger_in(text, is_alone=is_alone)
        if stranger and not (is_alone and any(resembles(stranger, fold(n)) for n in room.names)):
            return Hearing(False, f"addressed to {shorten(stranger, 40)}")
        if is_alone and not (_TO_COMPANY.search(text) and not _WANTS_KNOWLEDGE.search(text)):
            return self._asked(message, "nobody else has spoken here lately")
        if is_named(room.names, message.text):
            is_gossip = _YOU.search(question) or _GOSSIP.match(_without_preamble(question))
            if (question and not is_gossip) or _HINT.match(text):
                return Hearing(True, "a question that names the agent")
            return Hearing(False, "about the agent, not addressed to it")
        if self._adds_to_previous(message):
            return Hearing(True, "completes a question to the agent", adds_to_previous=True)
        if (
            question
            and _CARRIES_ON.match(text)
            and not _YOU.search(text)
            and self._pending(message)
        ):
            return Hearing(True, "goes on from a question to the agent")
        is_about_people = any(is_named(room.names_of(id), text) for id in self._people)
        if not is_about_people:
            if self._follows_up(message, text, question):
                return Hearing(True, "a follow-up to the agent's answer")
            if question and self._is_open(message, text, question):
                return Hearing(True, "a question to the room", is_open=True)
            if _TASK.match(_without_preamble(text)) and not leans_on_context(text):
                return Hearing(True, "a request to the room", is_open=True)
        return Hearing(False, self._why_not(message, question))

    def _opens_with_a_call(self, message: Message) -> bool:
        first = message.text[:_NAME_CHARACTERS].partition(" ")[0]
        return is_named(self._room.names, first) and bool(_INVERTED.match(both_ends(message.text)))

    def _asked(self, message: Message, reason: str) -> Hearing:
        return Hearing(True, reason, adds_to_previous=self._adds_to_previous(message))

    def _pending(self, message: Message) -> Message | None:
        """Return the message just before, if its author is the same and waits for the agent."""
        for previous in self._since_agent[-1:]:
            if previous.author_id == message.author_id and self.hearings[previous.id].is_asked:
                return previous
        return None

    def _adds_to_previous(self, message: Message) -> bool:
        """It corrects its author's unanswered question, or asks what a bare call led up to."""
        if not (previous := self._pending(message)):
            return False
        before = _plain(previous.text)
        is_whole = bool(_question_in(before) or _REQUEST.search(before)) and " " in before
        is_thanks = "thank" in before
        return bool(_CORRECTION.match(_plain(message.text))) or not (is_whole or is_thanks)

    def _follows_up(self, message: Message, text: str, question: str) -> bool:
        """It asks for more, soon after the agent's answer and before people take over."""
        between = [m for m in self._since_agent if not self.hearings[m.id].is_asked]
        is_request = _REQUEST.match(_without_preamble(text)) or _CORRECTION.match(text)
        if not self._answered or not (question or is_request) or _OUR_AFFAIRS.search(text):
            return False
        if _TO_THE_ROOM.search(question) or any(map(self._room.others_addressed, between)):
            return False
        if _is_for_a_person(question, text):
            return False
        carries_on = bool(_CARRIES_ON.match(text))
        is_partner = message.author_id in self._answered
        if all(m.author_id == message.author_id for m in between) and len(between) <= 1:
            is_social = _YOU.search(question) and _SOCIAL.search(question)
            chimes_in = carries_on and not between and not _YOU.search(question)
            return (is_partner and not is_social) or chimes_in
        is_brief_aside = len(between) == 1 and not content_words(between[0].text)
        return is_partner and is_brief_aside and carries_on and not _YOU.search(question)

    def _is_open(self, message: Message, text: str, question: str) -> bool:
        """It is put to everybody, or it asks for a fact that anybody might know."""
        if message.mentions_room or _TO_THE_ROOM.search(question) or _TO_THE_ROOM.match(text):
            is_for_anybody = _WANTS_KNOWLEDGE.search(text) or not _SOCIAL.search(text)
            return bool(is_for_anybody) and not _LOCAL_KNOWLEDGE.search(text)
        asked = _ANYBODY_AS_YOU.sub("people", _without_preamble(question))
        if _YOU.search(asked) or _CHAT.match(asked) or not content_words(text):
            return False
        is_how_to = bool(_HOW_TO.match(asked))
        if leans_on_context(asked) and not (is_how_to and len(content_words(text)) > 1):
            return False
        if self._partner(message):
            if not _NEW_SUBJECT.search(text) and self._goes_on_with_talk(asked):
                return False
        elif not shipped().reader.is_english(text):
            return len(content_words(asked)) > 2
        return is_how_to or _asks_for_a_fact(asked, message.text)

    def _goes_on_with_talk(self, asked: str) -> bool:
        """It asks after somebody ("where is Jo?"), or picks up what people have just said."""
        if _REFERENCE.match(asked):
            return False
        about, talk = content_words(asked), self._since_agent[-_RECENT_LINES:]
        said = (content_words(m.text) for m in talk if not self.hearings[m.id].is_asked)
        is_of_somebody = asked.startswith(("who", "where")) and len(about) < 2
        return is_of_somebody or any(about & words for words in said)

    def _partner(self, message: Message) -> Message | None:
        """Return what another person said just before, if it was not for the agent."""
        now = seconds_of(message.timestamp)
        for earlier in reversed(self._since_agent[-_RECENT_LINES:]):
            then = seconds_of(earlier.timestamp)
            if now and then and now - then > _RECENT_SECONDS:
                return None
            is_person = earlier.author_id in self._people - {message.author_id}
            if is_person and not self.hearings[earlier.id].is_asked:
                return earlier
        return None

    def _why_not(self, message: Message, question: str) -> str:
        speakers = {m.author_id for m in self._since_agent[-_RECENT_LINES:]}
        is_joining = message.author_id not in speakers and len(speakers) > 1
        if question and (is_joining or _TO_THE_ROOM.search(question)):
            return "a question for the people here"
        if partner := self._partner(message):
            names = (self._room.name_of(m.author_id) for m in (message, partner))
            return "{} and {} are talking to each other".format(*names)
        return "a question for the people here" if question else "nothing is asked"


def _plain(text: str) -> str:
    return fold(both_ends(text)).replace("\u2019", "'").strip()


def _without_preamble(text: str) -> str:
    """Drop openings such as "ok so, quick question:"."""
    preamble = _PREAMBLE.match(text)
    return text[preamble.end() :] if preamble else text


def _question_in(text: str) -> str:
    """Return the text's last question, or an empty string."""
    for sentence in reversed(_SENTENCE.findall(text)):
        starts = (sentence.strip(), _without_preamble(sentence))
        is_unmarked = "!" not in sentence and any(map(_UNMARKED_QUESTION.match, starts))
        if has_question_mark(sentence) or is_unmarked:
            return str(sentence.strip())
    return ""


def _is_for_a_person(question: str, text: str) -> bool:
    """Whether a question that comes after the agent's answer turns back to the people here."""
    asked = _ANYBODY_AS_YOU.sub("people", _without_preamble(question))
    is_personal = _YOU.search(asked) and not _YOU_THE_AGENT.search(asked)
    return bool(is_personal or _CHAT.match(asked) or _TO_COMPANY.search(text))


def _asks_for_a_fact(asked: str, as_written: str) -> bool:
    """Whether a question would mean the same in any room, on any day."""
    if _FACTUAL.match(asked):
        return not _is_small_talk(asked, as_written)
    is_full = bool(_ASKS_IN_FULL.match(asked)) and len(content_words(asked)) > 1
    return is_full and not _AT_HAND.search(asked)


def _is_small_talk(asked: str, as_written: str) -> bool:
    """Whether a "when", "where" or "why" is about something at hand, like "the train"."""
    if not re.match(r"(?:when|where|why) \w+ (?:the|my) |what\S* (?:is )?the (?:plan|name)", asked):
        return False
    is_proper_noun = re.search(r"\bthe [A-Z]", as_written)
    return not is_proper_noun and not re.search(r"\b(?:sky|sun|moon|earth|sea|ocean|war)\b", asked)


def _stranger_in(text: str, *, is_alone: bool) -> str | None:
    """Return a word that is used like a name, and is no ordinary word."""
    patterns = (_GREETED, _ASKED_IN_PERSON) if is_alone else (_GREETED, _ASKED_IN_PERSON, _SET_OFF)
    for found in filter(None, (pattern.search(text) for pattern in patterns)):
        word = found[found.lastindex or 0]
        if shipped().reader.read(word).unusual and not _NOT_A_NAME.fullmatch(word):
            return word
    return None
