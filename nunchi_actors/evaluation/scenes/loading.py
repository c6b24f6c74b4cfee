"""Reading scenes from their TOML files, with every problem that they have."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from nunchi_actors.config.files import read_source
from nunchi_actors.config.tables import Table
from nunchi_actors.errors import ConfigError

from .script import ROLE, Cue, Expectation, Role, Scene, Setting, Step, role_number

T = TypeVar("T")

SHIPPED = Path(__file__).with_name("shipped")
MAX_AGENTS = 8


def load_scenes(path: Path) -> list[Scene]:
    """One file, or all in a folder. Raises `ConfigError` with the problems of every file."""
    files = sorted(path.rglob("[!.]*.toml")) if path.is_dir() else [path]
    if not files:
        raise ConfigError(f"{path} holds no scene: there is no .toml file in it")
    scenes, problems = [], list[str]()
    for file in files:
        scene_id = file.relative_to(path).with_suffix("").as_posix() if path.is_dir() else file.stem
        try:
            table = Table(read_source(file).toml(), "", file.parent, [])
        except ConfigError as error:
            problems += error.problems
            continue
        if scene := _scene(scene_id, table):
            scenes.append(scene)
        problems += [f"{file}: {problem}" for problem in table.problems]
    if problems:
        raise ConfigError(*problems)
    return scenes


def _scene(scene_id: str, table: Table) -> Scene | None:
    setting = table.build(Setting)
    roles = _built(Role, _tables(table, "agents")) or [Role()]
    steps = [step for inner in _tables(table, "steps") if (step := _step(inner))]
    table.finish()
    if not table.problems:
        _check(table, len(roles), steps)
    return Scene(scene_id, setting, tuple(roles), tuple(steps)) if setting else None


def _step(table: Table) -> Step | None:
    cue, expectations = table.build(Cue), _built(Expectation, _tables(table, "expect"))
    table.finish()
    return Step(cue, tuple(expectations)) if cue else None


def _tables(table: Table, key: str) -> list[Table]:
    found = table.take(key, list[dict], [])  # type: ignore[type-arg]
    return [table.inner(values, f"{table.path_of(key)}[{n}]") for n, values in enumerate(found, 1)]


def _built(cls: type[T], tables: Sequence[Table]) -> list[T]:
    built = [table.build(cls) for table in tables]
    for table in tables:
        table.finish()
    return [item for item in built if item is not None]


def _check(table: Table, roles: int, steps: Sequence[Step]) -> None:
    if roles > MAX_AGENTS:
        table.problem("agents", f"a scene can have {MAX_AGENTS} at most")
    if not any(step.expectations for step in steps):
        table.problem("steps", 'none has an expectation, such as expect = { fit = "speak" }')
    said = 0
    for number, step in enumerate(steps, 1):
        where, cue = f"steps[{number}]", step.cue
        lines = (*cue.say, *cue.interrupt)
        used = [role_number(found) for line in lines for found in ROLE.finditer(line)]
        used += [expected.agent for expected in step.expectations if expected.agent]
        if not all(1 <= role <= roles for role in used):
            table.problem(where, f"names an agent beyond the scene's {roles}; add an [[agents]]")
        if not cue.say and (cue.interrupt or not cue.pause_seconds):
            table.problem(where, "needs say, or pause_seconds alone")
        if cue.reply_to and cue.reply_to >= said + len(cue.say):
            table.problem(f"{where}.reply_to", "must be the number of an earlier line")
        if cue.history and (step.expectations or cue.interrupt):
            table.problem(where, "history starts no turn, so it takes no expect and no interrupt")
        said += len(lines)
