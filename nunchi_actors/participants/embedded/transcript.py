"""A room as a short plain chat. A small model cannot follow JSON, and each token is slow."""

import re

from nunchi_actors.contract import Message, Wake
from nunchi_actors.ports import Turn
from nunchi_actors.rules.reasoning import strip_reasoning
from nunchi_actors.rules.text import shorten

_MESSAGES = 6
_CHARACTERS = 900
_PROFILE_CHARACTERS = 600
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c]|/?\w+>)")
_SENTENCES = re.compile(r".*[^\d\s][.!?](?=\s|$)", re.DOTALL)


def chat_for(turn: Turn) -> list[dict[str, str]]:
    """The messages to complete, or none if nobody else has said anything new."""
    wake = turn.wake
    messages = [e for e in wake.events if isinstance(e, Message) and e.text.strip()]
    own = [m for m in messages if m.author_id == wake.self.actor_id]
    new_ids = {*turn.new_event_ids, wake.trigger_event_id}
    news = [m for m in messages if m.id in new_ids and m not in own]
    if not news:
        return []
    # A question that arrived while the agent was composing stands before the agent's post.
    shown = _newest([m for m in messages if m not in news] + news)
    is_group = len({m.author_id for m in shown if m not in own}) > 1
    profile = shorten(turn.instructions.strip(), _PROFILE_CHARACTERS)
    system = f"You are {_own_names(wake)[0]}, a helpful assistant in a chat. {profile}".strip()
    chat = [{"role": "system", "content": f"{system} Answer in one or two sentences."}]
    for message in shown:
        role = "assistant" if message in own else "user"
        text = _CONTROL_TOKEN.sub("< ", _speech(wake, message, named=is_group and role == "user"))
        if chat[-1]["role"] == role:
            chat[-1]["content"] += f"\n{text}"
        elif role == "user" or len(chat) > 1:  # Templates expect a user to speak first.
            chat.append({"role": role, "content": text})
    return chat


def spoken(text: str, wake: Wake, *, finished: bool) -> str:
    """The model's own line: without its name in front, others' lines after, or half a sentence."""
    own = "|".join(map(re.escape, _own_names(wake)))
    text = re.sub(rf"^(?:{own})\s*:\s*", "", strip_reasoning(text).strip(), flags=re.IGNORECASE)
    speakers = "|".join([own, *(re.escape(_name(wake, actor_id)) for actor_id in wake.actors)])
    text, *invented = re.split(rf"\n(?:{speakers}):", text, maxsplit=1, flags=re.IGNORECASE)
    if finished or invented:
        return text.strip()
    if text.count("```") % 2:
        return f"{text}…\n```"
    return whole[0] if (whole := _SENTENCES.match(text)) else text and f"{text}…"


def _newest(messages: list[Message]) -> list[Message]:
    messages = messages[-_MESSAGES:]
    while len(messages) > 1 and sum(len(m.text) for m in messages) > _CHARACTERS:
        del messages[0]
    return messages


def _speech(wake: Wake, message: Message, *, named: bool) -> str:
    text = message.text.strip()
    if len(text) > _CHARACTERS:  # The question may stand before a long paste or after it.
        text = f"{text[: _CHARACTERS // 2]} … {text[-_CHARACTERS // 2 :]}"
    return f"{_name(wake, message.author_id)}: {text}" if named else text


def _own_names(wake: Wake) -> list[str]:
    return [*filter(None, wake.self.names or ()), wake.self.participant_id]


def _name(wake: Wake, actor_id: str) -> str:
    actor = wake.actors.get(actor_id)
    return shorten((actor and actor.display_name) or actor_id, 40)
