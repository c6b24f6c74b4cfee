"""A corpus as a table of decisions, made by the snapshots and features that the gate runs on."""

import random
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from nunchi_actors.contract import Message
from nunchi_actors.evaluation.logs import Log
from nunchi_actors.evaluation.replay.moments import moments, was_answered
from nunchi_actors.evaluation.replay.seats import Seat, regulars
from nunchi_actors.models.local.certain import rule_for_message
from nunchi_actors.models.local.features import features
from nunchi_actors.models.local.gate import SILENT_SHARE
from nunchi_actors.models.local.talk import Talk
from nunchi_actors.models.local.wording import Reader

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]


@frozen
class Decisions:
    names: list[str]
    values: Floats
    rooms: list[str]
    answered: Flags
    is_ruled: Flags  # A rule wakes the agent, whatever the trees say.
    is_named: Flags
    weights: Floats  # How many decisions a row stands for.

    def wakes_up_to(self, chances: Floats) -> Floats:
        """For each row, the highest threshold at which the gate would wake."""
        is_silent = self.values[:, self.names.index("my_posts")] == 0
        return np.where(self.is_ruled, np.inf, chances / np.where(is_silent, SILENT_SHARE, 1))

    def threshold_for(self, chances: Floats, wake_rate: float) -> float:
        levels = self.wakes_up_to(chances)
        order = np.argsort(-levels)
        woken = np.cumsum(self.weights[order]) / self.weights.sum()
        return float(levels[order][np.searchsorted(woken, wake_rate)])

    def figures(self, chances: Floats, threshold: float) -> str:
        woke = self.wakes_up_to(chances) >= threshold
        recall, wake_rate = woke[self.answered].mean(), np.average(woke, weights=self.weights)
        return f"recall {recall:.1%} at a wake rate of {wake_rate:.1%}"


def tabulate(log: Log, reader_for: Callable[[str], Reader], *, kept: float = 1) -> Decisions:
    """Every answered decision, and the share `kept` of the others."""
    chance = random.Random(0).random

    def is_wanted(seat: Seat, room: str, message: Message) -> bool:
        return bool(was_answered(log, seat, room, message)) or chance() < kept

    rows, rooms, flags = [], [], []
    for moment in moments(log, regulars(log), is_wanted=is_wanted):
        talk = Talk(moment.request, reader_for(moment.room))
        newest = len(talk.lines) - 1
        seen, rule = features(talk, newest), rule_for_message(moment.request, talk, newest)
        rows.append(np.fromiter(seen.values(), np.float64))
        rooms.append(moment.room)
        flags.append((moment.was_answered, rule is not None, rule and rule.disposition == "WAKE"))
    answered, is_ruled, is_named = np.array(flags, dtype=bool).T
    weights = np.where(answered, 1, 1 / kept)
    return Decisions(list(seen), np.array(rows), rooms, answered, is_ruled, is_named, weights)
