"""The two halves of `scenes`: playing into a file, and grading from one."""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio
import typer
from attrs import evolve

from nunchi_actors.config import AgentConfig, Config, build_agent, setup_for
from nunchi_actors.evaluation.files import write_whole
from nunchi_actors.evaluation.scenes import report as reports
from nunchi_actors.evaluation.scenes.grading import grade_run
from nunchi_actors.evaluation.scenes.running import Outage, run_scenes
from nunchi_actors.evaluation.scenes.script import SHIPPED, Scene, load_scenes
from nunchi_actors.evaluation.scenes.takes import Take, read_takes, recording

from .diagnostics import logging_to_stderr
from .output import complain, say, say_json
from .progress import progress_bar
from .signals import run_until_signalled


def choose_scenes(path: Path | None, only: Sequence[str] | None) -> list[Scene]:
    scenes = load_scenes(path or SHIPPED)
    chosen = [scene for scene in scenes if not only or any(text in scene.id for text in only)]
    if not chosen:
        raise typer.BadParameter("it is in no scene's name; see --list", param_hint="--only")
    return chosen


def list_scenes(scenes: Sequence[Scene], *, as_json: bool) -> None:
    if as_json:
        say_json({"scene": scene.id, "title": scene.setting.title} for scene in scenes)
    else:
        width = max(len(scene.id) for scene in scenes)
        say(f"{scene.id:<{width}}  {scene.setting.title}" for scene in scenes)


def play(
    scenes: Sequence[Scene],
    config: Config,
    agent_ids: Sequence[str] | None,
    save: Path | None,
    repeat: int,
    retries: int,
    jobs: int,
) -> tuple[Path, Outage | None]:
    """The file that holds the run, and what ended it early."""
    setup = setup_for(config, os.environ)
    needed = max(len(scene.roles) for scene in scenes)
    agents = [build_agent(_fresh(agent), setup) for agent in _players(config, agent_ids)[:needed]]
    if save is None:
        config.state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        save = (
            config.state_directory
            / "scenes"
            / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl"
        )

    def on_take(take: Take) -> None:
        record(take)
        if not take.failure or take.attempt > retries:
            advance()

    work = partial(run_scenes, scenes, agents, on_take, repeat=repeat, retries=retries, jobs=jobs)
    with recording(save) as record, logging_to_stderr(config):
        complain(f"saving the run in {save}; --grade grades it again")
        with progress_bar("Playing", len(scenes) * repeat) as advance:
            try:
                if not trio.run(run_until_signalled, work):
                    raise KeyboardInterrupt
            except Outage as outage:
                return save, outage
    return save, None


def report(scenes: Sequence[Scene], run: Path, junit: Path | None, *, as_json: bool) -> float:
    """The share that passed."""
    takes, problems = read_takes(run)
    for problem in problems[:10]:
        complain(f"warning: {problem}")
    grades = grade_run(scenes, takes)
    if as_json:
        say_json(map(reports.row, grades))
        complain(*reports.summary_lines(grades))
    else:
        say([*reports.scene_lines(grades), "", *reports.summary_lines(grades)])
    if junit:
        write_whole(junit, reports.junit(grades))
    return reports.pass_rate(grades)


def _players(config: Config, agent_ids: Sequence[str] | None) -> list[AgentConfig]:
    by_id = {agent.id: agent for agent in config.agents}
    if not set(agent_ids or ()) <= by_id.keys():
        raise typer.BadParameter(f"the agents are {', '.join(by_id)}", param_hint="--agent")
    return [by_id[agent_id] for agent_id in dict.fromkeys(agent_ids or by_id)]


def _fresh(agent: AgentConfig) -> AgentConfig:
    """A scene must leave no session among those of the agent's real rooms."""
    settings = agent.participant.settings
    if hasattr(settings, "session_mode"):
        settings = evolve(settings, session_mode="fresh")
    return evolve(agent, participant=evolve(agent.participant, settings=settings))
