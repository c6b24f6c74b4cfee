"""Puts the reply model's estimate into words, from the evidence that moved it.

A reason is given only if it is true of the message, and if the estimate would have been clearly
different without it. That is tried by asking the trees again with the evidence taken away.
"""

from collections.abc import Iterator

from .reply_model import CONTEXT, NEVER, Features, Weights
from .talk import STRANGER, Talk

_CLEARLY = 1.3  # Times the odds.

Evidence = tuple[str, Features]  # A reason, and what the features would be if it did not hold.

_UNADDRESSED: Features = {
    "to_others": 0,
    "to_stranger": 0,
    "salute": 0,
    "opens_oddly": 0,
    "to_my_circle": 0,
    "same_addressee_distance": NEVER,
}
_UNENGAGED: Features = {
    "their_to_third": 0,
    "their_to_third_distance": NEVER,
    "their_partner_lead": 0,
    "their_addressees": 0,
    "third_to_them": 0,
    "third_to_them_distance": NEVER,
}
_NO_EXCHANGE: Features = {
    "my_to_partner": 0,
    "my_to_partner_distance": NEVER,
    "my_partner_lead": 0,
    "their_to_partner": 0,
    "their_to_partner_distance": NEVER,
    "their_partner_lead": 0,
    "i_followed_them": 0,
    "they_followed_me": 0,
    "i_nearly_followed": 0,
}
_SILENT: Features = {"my_posts": 0, "my_distance": NEVER, "my_second_distance": NEVER}
_JUST_SPOKE: Features = {"my_posts": 2, "my_distance": 1, "my_second_distance": 3}
_REMARK: Features = {"asks": 0, "invites": -1, "draws_in": -1}
_QUESTION: Features = {"asks": 2, "invites": 2, "draws_in": 2}


def explain(
    weights: Weights, talk: Talk, index: int, seen: Features, chance: float, *, wakes: bool
) -> str:
    """Return the plainest reason that moved the estimate towards the decision."""
    odds = _odds(chance)
    for reason, otherwise in (_for if wakes else _against)(talk, index, seen):
        without = _odds(weights.chance(seen | otherwise))
        if (odds / without if wakes else without / odds) >= _CLEARLY:
            return reason
    return "nothing rules out that it is for the agent" if wakes else "nothing points to the agent"


def _against(talk: Talk, index: int, seen: Features) -> Iterator[Evidence]:
    line = talk.lines[index]
    if line.to - {talk.me}:
        if spoken_to := talk.spoken_to(line) - {talk.me}:
            yield f"addressed to {talk.name_of(max(spoken_to))}", _UNADDRESSED
        else:
            yield f"about {talk.name_of(max(line.to - {talk.me}))}", _UNADDRESSED
    if line.wording.is_command:
        yield "a command for a bot", {"is_command": 0} | _QUESTION
    if partner := _partner(talk, index):
        pair = f"{talk.name_of(line.author)} and {talk.name_of(partner)}"
        yield f"{pair} are talking to each other", _UNENGAGED
    if not seen["asks"]:
        yield "nothing is asked", _QUESTION
    if seen["my_distance"] > 3:
        yield "the agent is not part of this conversation", _JUST_SPOKE


def _for(talk: Talk, index: int, seen: Features) -> Iterator[Evidence]:
    line = talk.lines[index]
    if seen["to_me"] or seen["nearly_to_me"]:
        yield "it holds something like the agent's name", {"to_me": 0, "nearly_to_me": 0}
    if has_exchange(seen):
        yield f"{talk.name_of(line.author)} and the agent have been talking", _NO_EXCHANGE
    if not talk.spoken_to(line) and seen["asks"]:
        yield "a question to nobody in particular", _REMARK
    if seen["like_mine"]:
        yield "it picks up the agent's words", {"like_mine": 0, "theirs_like_mine": 0}
    if seen["my_posts"]:
        yield "the agent has just been talking here", _SILENT
    if seen["invites"] > 0 or seen["draws_in"] > 0:
        yield "it is worded like messages that get an answer", _REMARK


def has_exchange(seen: Features) -> bool:
    """Whether the author and the agent have addressed each other, or spoken in turn."""
    signs = ("my_to_partner", "their_to_partner", "i_followed_them", "they_followed_me")
    return any(seen[sign] for sign in signs)


def _partner(talk: Talk, index: int) -> str | None:
    """Return the person whom the author last spoke to, if that person has also spoken to them."""
    author, past = talk.lines[index].author, talk.lines[max(0, index - CONTEXT) : index]
    callers = {line.author for line in past if author in line.to} - {talk.me, STRANGER}
    for line in reversed(past):
        if line.author == author and line.to:
            return max(line.to & callers, default=None)
    return None


def _odds(chance: float) -> float:
    return chance / (1 - chance)
