"""Estimates the chance that a participant in the agent's place would answer a message.

`features` turns the message into numbers, and the trees in `Weights` turn those into the chance.
Training and judging share this code. `me` is the agent and `they` the message's author. A distance
counts messages back. Timestamps are not used: they added nothing in cross-validation, and many
rooms have none.
"""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from attrs import frozen

from .talk import STRANGER, Talk, TalkLine
from .wording import Lexicon, Scores, TextReader

FILE_NAME = "weights.json"

# A leaf's log odds, or [feature, bound, the tree up to the bound, the tree above it].
Tree = Any

CONTEXT = 23  # With the message itself, a snapshot of the default size.
NEVER = 99  # The distance to something that is not in the window.
_ABSENT = -9  # A trait of a message that does not exist.
_NO_SCORES = Scores(*[_ABSENT] * len(Scores._fields))

Features = dict[str, float]
Posts = list[tuple[int, TalkLine]]  # With their distances, nearest first.


@frozen
class Weights:
    """The learned part of the gate, as it ships in `weights.json`."""

    version: str
    reader: TextReader
    features: Sequence[str]
    trees: Sequence[Tree]
    thresholds: Mapping[str, float]

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "Weights":
        return cls(
            document["version"],
            TextReader(Lexicon(document["rarities"], document["terms"])),
            document["features"],
            document["trees"],
            document["thresholds"],
        )

    def chance(self, features: Mapping[str, float]) -> float:
        values = [float(features[name]) for name in self.features]
        odds = 0.0
        for node in self.trees:
            while type(node) is list:
                node = node[2] if values[node[0]] <= node[1] else node[3]
            odds += node
        return 1 / (1 + math.exp(-odds))


@functools.cache
def shipped() -> Weights:
    """Load the weights that ship with the package, once."""
    return Weights.from_document(json.loads(files(__package__).joinpath(FILE_NAME).read_bytes()))


def features(talk: Talk, index: int) -> Features:
    """Describe the message at `index` by the numbers that the trees see."""
    line = talk.lines[index]
    past = talk.lines[max(0, index - CONTEXT) : index][::-1]
    mine: Posts = []
    theirs: Posts = []
    others: Posts = []
    for post in enumerate(past, 1):
        author = post[1].author
        (mine if author == talk.me else theirs if author == line.author else others).append(post)
    return {
        **_message(talk, line),
        **_speaker("my", mine, partner=line.author),
        **_speaker("their", theirs, partner=talk.me),
        **_third_parties(talk.me, line, mine, others),
        **_turn_taking(talk.me, line, past, mine, theirs),
        **_topics(talk, line, mine, theirs, others),
    }


def _message(talk: Talk, line: TalkLine) -> Features:
    wording = line.wording
    return {
        "to_me": talk.me in line.to,
        "nearly_to_me": talk.nearly_names_me(line),
        "to_others": len(line.to - {talk.me, STRANGER}),
        "to_stranger": STRANGER in line.to,
        # The two below would let a name in the text count for more than a mention or a reply.
        "salute": 2 if line.to else wording.salute,
        "opens_oddly": bool(line.to) or wording.first in wording.unusual,
        "asks": wording.asks,
        "size": wording.size,
        "is_command": wording.is_command,
        **wording.scores._asdict(),
    }


def _speaker(whose: str, posts: Posts, *, partner: str) -> Features:
    """How one of the two has been talking, and to whom."""
    to_partner = [back for back, post in posts if partner in post.to]
    to_third = [back for back, post in posts if post.to and partner not in post.to]
    nearest = to_partner[0] if to_partner else NEVER
    nearest_third = to_third[0] if to_third else NEVER
    last = posts[0][1] if posts else None
    latest = last.wording.scores if last else _NO_SCORES
    usual = _mean([post.wording.scores for _, post in posts])
    return {
        f"{whose}_posts": len(posts),
        f"{whose}_distance": posts[0][0] if posts else NEVER,
        f"{whose}_second_distance": posts[1][0] if len(posts) > 1 else NEVER,
        f"{whose}_to_partner": len(to_partner),
        f"{whose}_to_partner_distance": nearest,
        f"{whose}_to_third": len(to_third),
        f"{whose}_to_third_distance": nearest_third,
        f"{whose}_partner_lead": nearest_third - nearest,
        f"{whose}_addressees": len({actor for _, post in posts for actor in post.to}),
        f"{whose}_open_posts": len(posts) - len(to_partner) - len(to_third),
        f"{whose}_last_is_open": not last.to if last else _ABSENT,
        f"{whose}_last_asks": last.wording.asks if last else _ABSENT,
        f"{whose}_last_size": last.wording.size if last else _ABSENT,
        f"{whose}_last_draws_in": latest.draws_in,
        f"{whose}_last_responds": latest.responds,
        f"{whose}_last_aimed": latest.aimed,
        f"{whose}_last_engages": latest.engages,
        f"{whose}_usual_invites": usual.invites,
        f"{whose}_usual_responds": usual.responds,
        f"{whose}_usual_aimed": usual.aimed,
        f"{whose}_usual_engages": usual.engages,
    }


def _third_parties(me: str, line: TalkLine, mine: Posts, others: Posts) -> Features:
    to_me = [(back, post.author) for back, post in others if me in post.to]
    to_them = [(back, post.author) for back, post in others if line.author in post.to]
    my_circle = {actor for _, post in mine for actor in post.to} | {actor for _, actor in to_me}
    my_circle.discard(STRANGER)
    addressees = line.to - {STRANGER}
    shared = [back for back, post in mine if not post.to.isdisjoint(addressees)]
    my_distance = mine[0][0] if mine else NEVER
    return {
        "speakers": len({post.author for _, post in others}),
        "speakers_lately": len({post.author for back, post in others if back <= 6}),
        "speakers_since_me": len({post.author for back, post in others if back < my_distance}),
        "third_to_me": len(to_me),
        "third_to_me_distance": to_me[0][0] if to_me else NEVER,
        "third_to_them": len(to_them),
        "third_to_them_distance": to_them[0][0] if to_them else NEVER,
        "to_my_circle": not my_circle.isdisjoint(addressees),
        "same_addressee_distance": shared[0] if shared else NEVER,
    }


def _turn_taking(
    me: str, line: TalkLine, past: Sequence[TalkLine], mine: Posts, theirs: Posts
) -> Features:
    """Measure how the two alternate, since people who talk without names still take turns."""
    my_distance = mine[0][0] if mine else NEVER
    their_open = {back for back, post in theirs if not post.to or me in post.to}
    my_open = {back for back, post in mine if not post.to or line.author in post.to}
    return {
        "i_followed_them": sum(back + 1 in their_open for back in my_open),
        "they_followed_me": sum(back + 1 in my_open for back in their_open),
        "i_nearly_followed": sum(not their_open.isdisjoint((b + 2, b + 3)) for b in my_open),
        "their_posts_since_me": sum(back < my_distance for back, _ in theirs),
        "their_post_before_mine": next(
            (back - my_distance for back, _ in theirs if back > my_distance), NEVER
        ),
        "i_follow_commands": (
            sum(past[back].wording.is_command for back, _ in mine if back < len(past)) / len(mine)
            if mine
            else _ABSENT
        ),
    }


def _topics(talk: Talk, line: TalkLine, mine: Posts, theirs: Posts, others: Posts) -> Features:
    overlap, topic = talk.reader.overlap, line.wording.topic
    my_topic = _topic(mine)
    told_me = _topic([post for post in others if talk.me in post[1].to])
    their_topic = _topic(theirs)
    return {
        "like_mine": overlap(topic, my_topic),
        "like_theirs": overlap(topic, their_topic),
        "like_others": overlap(topic, _topic(others[:8])),
        "like_what_i_was_told": overlap(topic, told_me),
        "theirs_like_mine": overlap(their_topic, my_topic),
        "topic_words": len(topic),
    }


def _topic(posts: Posts) -> frozenset[str]:
    return frozenset().union(*[post.wording.topic for _, post in posts])


def _mean(scores: Sequence[Scores]) -> Scores:
    if len(scores) < 2:
        return scores[0] if scores else _NO_SCORES
    return Scores(*[sum(column) / len(scores) for column in zip(*scores, strict=True)])
