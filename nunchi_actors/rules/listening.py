"""Decides whether anything new is inside an agent's listening mode, with no model call."""

from collections.abc import Collection

from nunchi_actors.contract import Event, Message, Reaction, Snapshot, author_of, seconds_of
from nunchi_actors.ports import Listen

from .names import is_named, is_spoken_to, own_names, shown_name

# An exchange lapses once others have posted this many messages, or after this long.
EXCHANGE_MESSAGES = 10
EXCHANGE_SECONDS = 3600
_END_CHARACTERS = 400


def outside_mode(listen: Listen, snapshot: Snapshot, new_event_ids: Collection[str]) -> str | None:
    """Return why no new event is inside the mode, or None if attention should judge them.

    What cannot be told from the snapshot, such as whose older message a reply answers, is inside.
    """
    if listen == "all" or snapshot.room.kind == "direct":
        return None
    new_ids = set(new_event_ids or (snapshot.trigger_event_id,))
    news = [event for event in snapshot.events if event.id in new_ids]
    if len(news) < len(new_ids):
        return None
    room = Conversation(snapshot)
    news = [event for event in news if author_of(event) != room.me]
    if any(room.may_address_agent(event) for event in news):
        return None
    if listen == "addressed":
        return 'not addressed to the agent, and listen is "addressed"'
    if any(room.is_follow_up(event) for event in news):
        return None
    return 'not part of a conversation with the agent, and listen is "conversations"'


def both_ends(text: str) -> str:
    """Return the start and the end of a long text, which is where people address and ask."""
    if len(text) <= 2 * _END_CHARACTERS:
        return text
    return f"{text[:_END_CHARACTERS]}\n{text[-_END_CHARACTERS:]}"


class Conversation:
    """Tells who speaks to whom in one snapshot, from mentions, replies and names alone."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.me = snapshot.self.actor_id
        self.names = own_names(snapshot.self, snapshot.actors)
        self.messages = [event for event in snapshot.events if isinstance(event, Message)]
        self._actors = snapshot.actors
        self._authors = {message.id: message.author_id for message in self.messages}
        self._addressees: dict[str, list[str]] = {}

    def name_of(self, actor_id: str) -> str:
        return shown_name(self._actors, actor_id)

    def names_of(self, actor_id: str) -> tuple[str, ...]:
        """Return what people call another actor: "Sam Lee" is also "Sam"."""
        name = self.name_of(actor_id)
        first = name.partition(" ")[0]
        return (name, first) if len(first) > 2 and first.lower() != "the" else (name,)

    def replied_to(self, message: Message) -> str | None:
        """Return the author of the message that this replies to, if that is in the snapshot."""
        return self._authors.get(message.reply_to_event_id or "")

    def others_addressed(self, message: Message) -> list[str]:
        """Return those, but for the agent, whom the message replies to, mentions or speaks to."""
        if message.id not in self._addressees:
            text = both_ends(message.text)
            called = (id for id in self._actors if is_spoken_to(self.names_of(id), text))
            found = dict.fromkeys((self.replied_to(message), *message.mentioned_actor_ids, *called))
            skipped = (self.me, message.author_id)
            self._addressees[message.id] = [id for id in found if id and id not in skipped]
        return self._addressees[message.id]

    def addresses_agent(self, message: Message) -> bool:
        """Whether the message mentions the agent, names it or replies to it."""
        is_linked = self.me in (*message.mentioned_actor_ids, self.replied_to(message))
        return is_linked or is_named(self.names, message.text)

    def may_address_agent(self, event: Event) -> bool:
        """Also true of a reply to a message out of sight, unless it is aimed at somebody else."""
        if not isinstance(event, Message):
            return False
        is_unseen_reply = bool(event.reply_to_event_id) and not self.replied_to(event)
        return self.addresses_agent(event) or (is_unseen_reply and not self.others_addressed(event))

    def is_follow_up(self, event: Event) -> bool:
        """Whether the event goes on with an exchange or a thread that the agent is part of."""
        if isinstance(event, Reaction):
            return event.operation == "add" and self._authors.get(event.target_event_id) == self.me
        if not isinstance(event, Message):
            return False
        earlier = self.messages[: self.messages.index(event)]
        if root := event.thread_root_event_id:
            earlier = [m for m in earlier if root in (m.id, m.thread_root_event_id)]
            if any(m.author_id == self.me or self.addresses_agent(m) for m in earlier):
                return True
        return not self.others_addressed(event) and self._is_in_exchange(event, earlier)

    def _is_in_exchange(self, message: Message, earlier: list[Message]) -> bool:
        """The two have spoken to each other, and the author has turned to nobody else since."""
        author, now, since = message.author_id, seconds_of(message.timestamp), 0
        for index in reversed(range(len(earlier))):
            post = earlier[index]
            then = seconds_of(post.timestamp)
            if since >= EXCHANGE_MESSAGES or (now and then and now - then > EXCHANGE_SECONDS):
                return False
            if post.author_id == self.me:
                if self._is_said_to(author, post, earlier[:index]):
                    return True
                continue
            since += 1
            if post.author_id == author and self.addresses_agent(post):
                return True
            if post.author_id == author and self.others_addressed(post):
                return False
        return False

    def _is_said_to(self, actor_id: str, post: Message, earlier: list[Message]) -> bool:
        """A post of the agent's that names nobody is for whoever called it, or else spoke last."""
        if addressed := self.others_addressed(post):
            return actor_id in addressed
        unanswered: list[Message] = []
        for message in reversed(earlier):
            if message.author_id != self.me:
                unanswered.append(message)
            elif unanswered:
                break
        callers = [m for m in unanswered if self.addresses_agent(m)] or unanswered[:1]
        return not callers or any(message.author_id == actor_id for message in callers)
