"""Grades for people, for programs and for CI."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any
from xml.etree import ElementTree

from nunchi_actors.rules.text import shorten, visible

from .grading import Grade

_NOT_IN_XML = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def pass_rate(grades: Sequence[Grade]) -> float:
    return sum(grade.status == "pass" for grade in grades) / len(grades) if grades else 0


def row(grade: Grade) -> dict[str, Any]:
    return {
        "scene": grade.scene.id,
        "round": grade.round,
        "status": grade.status,
        "problems": grade.problems,
        "moves": grade.moves,
        "attempts": len(grade.takes),
        "tokens": _tokens(grade),
        "seconds": _seconds(grade),
    }


def scene_lines(grades: Sequence[Grade]) -> Iterator[str]:
    """A line for each scene, with the spread of its moves, and under it each distinct problem."""
    width = max(len(grade.scene.id) for grade in grades)
    for scene_id, group in groupby(grades, lambda grade: grade.scene.id):
        rounds = list(group)
        passed = sum(grade.status == "pass" for grade in rounds)
        is_repeated = len(rounds) > 1
        score = f"{passed}/{len(rounds)}" if is_repeated else rounds[0].status
        spread = Counter(", ".join(grade.moves) or grade.status for grade in rounds)
        moves = [f"{move} x{n}" if is_repeated else move for move, n in spread.most_common()]
        yield f"{score:<8} {scene_id:<{width}}  {' | '.join(moves)}"
        for problem in dict.fromkeys(problem for grade in rounds for problem in grade.problems):
            yield f"{'':<11}{shorten(problem, 300)}"


def summary_lines(grades: Sequence[Grade]) -> Iterator[str]:
    statuses = Counter(grade.status for grade in grades)
    others = "".join(f", {n} {status}" for status, n in statuses.items() if status != "pass")
    yield f"{statuses['pass']} of {len(grades)} passed ({pass_rate(grades):.0%}){others}"
    rounds = sorted({grade.round for grade in grades})
    if len(rounds) > 1:
        rates = [pass_rate([grade for grade in grades if grade.round == n]) for n in rounds]
        yield (
            f"over {len(rounds)} rounds: from {min(rates):.0%} to {max(rates):.0%},"
            f" with a standard deviation of {statistics.stdev(rates) * 100:.1f} points"
        )
    retries = sum(len(grade.takes[1:]) for grade in grades)
    yield f"{sum(map(_tokens, grades)):,} tokens; retries after a back end failed: {retries}"


def junit(grades: Sequence[Grade]) -> str:
    statuses = Counter(grade.status for grade in grades)
    totals = {
        "name": "scenes",
        "tests": str(len(grades)),
        "failures": str(statuses["miss"]),
        "errors": str(statuses["error"] + statuses["ungraded"]),
        "time": f"{sum(map(_seconds, grades)):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    is_repeated = len({grade.round for grade in grades}) > 1
    for grade in grades:
        name = _xml(grade.scene.id) + (f" [{grade.round}]" if is_repeated else "")
        case = ElementTree.SubElement(
            suite, "testcase", classname="scenes", name=name, time=f"{_seconds(grade):.3f}"
        )
        if grade.status != "pass":
            tag = "failure" if grade.status == "miss" else "error"
            message = _xml(grade.problems[0])
            fault = ElementTree.SubElement(case, tag, type=grade.status, message=message)
            fault.text = "\n".join(map(_xml, grade.problems))
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(_xml, _transcript(grade)))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _transcript(grade: Grade) -> Iterator[str]:
    yield grade.scene.setting.title
    for take in grade.takes[-1:]:
        yield from (f"<{said.author}> {said.text}" for beat in take.beats for said in beat.said)


def _tokens(grade: Grade) -> int:
    return sum(turn.tokens for take in grade.takes for beat in take.beats for turn in beat.turns)


def _seconds(grade: Grade) -> float:
    return round(sum(take.seconds for take in grade.takes), 3)


def _xml(text: str) -> str:
    return visible(text).translate(_NOT_IN_XML)
