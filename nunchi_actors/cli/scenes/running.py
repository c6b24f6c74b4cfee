"""Plays scenes to the configured agents into a file, and prints the grades of such a file."""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import typer
from attrs import evolve

from nunchi_actors.cli.output import complain, say, say_json
from nunchi_actors.cli.progress import progress_bar
from nunchi_actors.cli.signals import run_until_signalled
from nunchi_actors.cli.stderr_log import logging_to_stderr
from nunchi_actors.config import AgentConfig, Config, build_agent
from nunchi_actors.evaluation.files import write_whole
from nunchi_actors.evaluation.scenes.grading import (
    grade_row,
    grade_run,
    junit_xml,
    pass_rate,
    scene_lines,
    summary_lines,
)
from nunchi_actors.evaluation.scenes.playing import Outage, run_scenes
from nunchi_actors.evaluation.scenes.script import Scene
from nunchi_actors.evaluation.scenes.takes import Take, read_takes, recording


def play(
    scenes: Sequence[Scene],
    config: Config,
    agent_ids: Sequence[str] | None,
    save: Path | None,
    *,
    repeat: int,
    retries: int,
    jobs: int,
) -> tuple[Path, Outage | None]:
    """Play the scenes. Return the file that holds the run, and what ended it early."""
    needed = max(len(scene.roles) for scene in scenes)
    agents = [
        build_agent(_fresh(agent), config, os.environ)
        for agent in _players(config, agent_ids)[:needed]
    ]
    save = save or _new_run_file(config.state_directory)

    def on_take(take: Take) -> None:
        record(take)
        if not take.failure or take.attempt > retries:
            advance()

    work = partial(run_scenes, scenes, agents, on_take, repeat=repeat, retries=retries, jobs=jobs)
    with recording(save) as record, logging_to_stderr(config):
        complain(f"saving the run in {save}; --grade grades it again")
        with progress_bar("Playing", len(scenes) * repeat) as advance:
            try:
                if not run_until_signalled(work):
                    raise KeyboardInterrupt
            except Outage as outage:
                return save, outage
    return save, None


def _new_run_file(state_directory: Path) -> Path:
    state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return state_directory / "scenes" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl"


def _players(config: Config, agent_ids: Sequence[str] | None) -> list[AgentConfig]:
    by_id = {agent.id: agent for agent in config.agents}
    if not set(agent_ids or ()) <= by_id.keys():
        raise typer.BadParameter(f"the agents are {', '.join(by_id)}", param_hint="--agent")
    return [by_id[agent_id] for agent_id in dict.fromkeys(agent_ids or by_id)]


def _fresh(agent: AgentConfig) -> AgentConfig:
    """Turn sessions off, so that a scene leaves none among those of the agent's real rooms."""
    settings = agent.participant.settings
    if hasattr(settings, "session_mode"):
        settings = evolve(settings, session_mode="fresh")
    return evolve(agent, participant=evolve(agent.participant, settings=settings))


def print_grades(scenes: Sequence[Scene], run: Path, junit: Path | None, *, as_json: bool) -> float:
    """Grade a saved run, print the grades, and return the share that passed."""
    takes, problems = read_takes(run)
    for problem in problems[:10]:
        complain(f"warning: {problem}")
    grades = grade_run(scenes, takes)
    if as_json:
        say_json(map(grade_row, grades))
        complain(*summary_lines(grades))
    else:
        say([*scene_lines(grades), "", *summary_lines(grades)])
    if junit:
        write_whole(junit, junit_xml(grades))
    return pass_rate(grades)
