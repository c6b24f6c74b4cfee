"""Grading a saved run, and printing the grades."""

from collections.abc import Sequence
from pathlib import Path

from nunchi_actors.cli.output import complain, say, say_json
from nunchi_actors.evaluation.files import write_whole
from nunchi_actors.evaluation.scenes import report
from nunchi_actors.evaluation.scenes.grading import grade_run
from nunchi_actors.evaluation.scenes.script import Scene
from nunchi_actors.evaluation.scenes.takes import read_takes


def print_grades(scenes: Sequence[Scene], run: Path, junit: Path | None, *, as_json: bool) -> float:
    """Returns the share that passed."""
    takes, problems = read_takes(run)
    for problem in problems[:10]:
        complain(f"warning: {problem}")
    grades = grade_run(scenes, takes)
    if as_json:
        say_json(map(report.row, grades))
        complain(*report.summary_lines(grades))
    else:
        say([*report.scene_lines(grades), "", *report.summary_lines(grades)])
    if junit:
        write_whole(junit, report.junit(grades))
    return report.pass_rate(grades)
