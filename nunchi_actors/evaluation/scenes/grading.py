"""Comparing takes with what their scenes expect. It calls no model and changes no take."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import frozen

from .cast import with_names
from .script import Expectation, Move, Scene
from .takes import Beat, Take

# `error`: a back end failed. `ungraded`: the scene cannot be applied to the take.
Status = Literal["pass", "miss", "error", "ungraded"]


@frozen
class Grade:
    scene: Scene
    round: int
    status: Status
    problems: Sequence[str] = ()
    moves: Sequence[str] = ()  # For each step that has an expectation.
    takes: Sequence[Take] = ()  # Every attempt. The last one counts.


def grade_run(scenes: Sequence[Scene], takes: Sequence[Take]) -> list[Grade]:
    """A grade for each scene in each round. A take that is missing passes nothing."""
    attempts: dict[tuple[str, int], list[Take]] = {}
    for take in sorted(takes, key=lambda take: take.attempt):
        attempts.setdefault((take.scene, take.round), []).append(take)
    rounds = sorted({take.round for take in takes})
    return [
        _grade(scene, round_, attempts.get((scene.id, round_), []))
        for scene in scenes
        for round_ in rounds
    ]


def _grade(scene: Scene, round_: int, takes: Sequence[Take]) -> Grade:
    def graded(status: Status, *problems: str, moves: Sequence[str] = ()) -> Grade:
        return Grade(scene, round_, status, problems, moves, takes)

    if not takes:
        return graded("ungraded", "the run has no take of this scene")
    take = takes[-1]
    if take.digest != scene.digest or len(take.beats) != len(scene.steps):
        return graded("ungraded", "the scene's script has changed since the run; play it again")
    if take.failure:
        return graded("error", take.failure)
    steps = list(enumerate(zip(scene.steps, take.beats, strict=True), 1))
    try:
        problems = [
            f"step {number}: {problem}"
            for number, (step, beat) in steps
            for expected in step.expectations
            for problem in _misses(expected, beat, take.agents)
        ]
    except re.error as error:
        return graded("ungraded", f"the pattern {error.pattern!r} is wrong: {error}")
    moves = ["+".join(_moves(beat, None)) for _, (step, beat) in steps if step.expectations]
    return graded("miss" if problems else "pass", *problems, moves=moves)


def _moves(beat: Beat, agent: int | None) -> list[Move]:
    posts = [said for said in beat.said if said.agent and agent in (None, said.agent)]
    moves: list[Move] = ["react" if post.is_reaction else "speak" for post in posts]
    if any(turn.action == "privileged" and agent in (None, turn.agent) for turn in beat.turns):
        moves.append("propose")
    return sorted(set(moves)) or ["silence"]


def _misses(expected: Expectation, beat: Beat, names: Sequence[str]) -> Iterator[str]:
    agent = expected.agent
    who = with_names(f"{{agent{agent or 1}}}", names) if agent or len(names) == 1 else "the agents"
    for move in _moves(beat, agent):
        if move in expected.miss or (expected.fit and move not in expected.fit):
            fitting = f", where {' or '.join(expected.fit)} fits" if expected.fit else ""
            yield f"{who} chose {move}{fitting}"
    woke = any(turn.woke and agent in (None, turn.agent) for turn in beat.turns)
    if expected.wakes not in (None, woke):
        yield f"attention woke {who} for nothing" if woke else f"attention did not wake {who}"

    texts = [
        s.text for s in beat.said if s.agent and agent in (None, s.agent) and not s.is_reaction
    ]
    if len(texts) > expected.max_posts:
        yield f"{who} posted {len(texts)} messages, and {expected.max_posts} is the most that fits"
    escaped = [re.escape(name) for name in names]
    for pattern in (*expected.says, *expected.avoids):
        found = re.search(with_names(pattern, escaped), "\n".join(texts), re.IGNORECASE)
        if pattern in expected.avoids and found:
            yield f"{who} said {found[0]!r}"
        elif pattern in expected.says and texts and not found:
            yield f"{who} said nothing that matches {pattern!r}"
    if expected.says and not texts and not expected.fit:
        yield f"{who} said nothing"
