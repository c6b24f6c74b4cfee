"""`scenes`: play scripted conversations to the configured agents, and grade their moves."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nunchi_actors.cli.options import AsJson, ConfigPath, ConfigPin, find_config
from nunchi_actors.cli.output import say, say_json

if TYPE_CHECKING:
    from nunchi_actors.evaluation.scenes.script import Scene


def scenes(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]", readable=False, help="A scene or a folder. Default: the shipped set."
        ),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Only scenes with this in their name.")
    ] = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="ID", help="Who plays, in order. Default: all agents."),
    ] = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="Play each scene this many times.")
    ] = 1,
    retries: Annotated[
        int,
        typer.Option(metavar="N", min=0, max=10, help="Further tries after a back end failed."),
    ] = 1,
    jobs: Annotated[
        int, typer.Option(metavar="N", min=1, max=64, help="Play this many scenes at once.")
    ] = 1,
    save: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A new file for the run. Default: in the state folder."),
    ] = None,
    grade: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Grade this saved run, and play nothing.")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write the grades as JUnit XML.")
    ] = None,
    pass_rate: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="Exit with 1 if fewer pass.")
    ] = 1.0,
    list_only: Annotated[bool, typer.Option("--list", help="List the scenes instead.")] = False,
    as_json: AsJson = False,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
) -> None:
    """Play scripted conversations to the configured agents, and grade what they do.

    The agents' own transports and journal are not touched, and no privileged action is performed.
    """
    from nunchi_actors.evaluation.files import check_writable

    from .running import play, print_grades

    if grade and save:
        raise typer.BadParameter("it cannot go with --grade", param_hint="--save")
    if junit and junit.resolve() in [other.resolve() for other in (grade, save, path) if other]:
        raise typer.BadParameter("it would overwrite the run or the scene", param_hint="--junit")
    chosen = _choose(path, only)
    if list_only:
        _list(chosen, as_json=as_json)
        return
    if junit:
        check_writable(junit)
    run, outage = grade, None
    if run is None:
        configured = find_config(config, config_sha256)
        run, outage = play(
            chosen, configured, agents, save, repeat=repeat, retries=retries, jobs=jobs
        )
    passed = print_grades(chosen, run, junit, as_json=as_json)
    if outage:
        raise outage
    if not passed >= pass_rate:
        raise typer.Exit(1)


def _choose(path: Path | None, only: Sequence[str] | None) -> list["Scene"]:
    from nunchi_actors.evaluation.scenes.script import SHIPPED, load_scenes

    scenes = load_scenes(path or SHIPPED)
    chosen = [scene for scene in scenes if not only or any(text in scene.id for text in only)]
    if not chosen:
        raise typer.BadParameter("it is in no scene's name; see --list", param_hint="--only")
    return chosen


def _list(scenes: Sequence["Scene"], *, as_json: bool) -> None:
    if as_json:
        say_json({"scene": scene.id, "title": scene.setting.title} for scene in scenes)
    else:
        width = max(len(scene.id) for scene in scenes)
        say(f"{scene.id:<{width}}  {scene.setting.title}" for scene in scenes)
