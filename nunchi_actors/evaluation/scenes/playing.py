"""Playing many scenes, several times over, in one runtime with a journal of its own."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from nunchi_actors.errors import NunchiError
from nunchi_actors.kernel import plain_exceptions
from nunchi_actors.ports import Agent, Service
from nunchi_actors.runtime import Runtime, open_runtime

from .script import Scene
from .stage import Stage
from .takes import Take

MAX_FAILURES_IN_A_ROW = 3  # Scenes, each after its retries.


class Outage(NunchiError):
    """The back ends gave no answer for so long that the run was ended."""


async def run_scenes(
    scenes: Sequence[Scene],
    agents: Sequence[Agent],
    on_take: Callable[[Take], None],
    *,
    repeat: int = 1,
    retries: int = 0,
    jobs: int = 1,
) -> None:
    """Report every take. One is played again only if a back end failed, never for its grade."""
    queue = itertools.product(range(1, repeat + 1), scenes)
    rooms = (f"room-{number}" for number in itertools.count(1))  # It must not hint at the answer.
    failures = 0

    async def work(runtime: Runtime) -> None:
        nonlocal failures
        for round_, scene in queue:
            for attempt in range(1, retries + 2):
                stage = Stage(scene, agents, next(rooms))
                take = await _take(runtime, stage, scene, round_, attempt)
                on_take(take)
                if not take.failure:
                    break
            failures = failures + 1 if take.failure and _is_outage(take) else 0
            if failures == MAX_FAILURES_IN_A_ROW:
                raise Outage(f"{failures} scenes in a row got no answer: {take.failure}")

    with tempfile.TemporaryDirectory(prefix="nunchi-scenes-") as directory:
        async with open_runtime(Path(directory, "state")) as runtime:
            for agent in agents:
                if isinstance(agent.participant, Service):
                    await runtime.start_service(f"{agent.id} participant", agent.participant)
            with plain_exceptions():
                async with trio.open_nursery() as nursery:
                    for _ in range(jobs):
                        nursery.start_soon(work, runtime)


async def _take(runtime: Runtime, stage: Stage, scene: Scene, round_: int, attempt: int) -> Take:
    started = trio.current_time()
    beats = await stage.play(runtime)
    return Take(
        scene=scene.id,
        digest=scene.digest,
        round=round_,
        attempt=attempt,
        agents=stage.names,
        seconds=round(trio.current_time() - started, 3),
        beats=beats,
    )


def _is_outage(take: Take) -> bool:
    """A model that answers badly is still worth measuring."""
    return not (take.failure or "").startswith(("malformed-output", "rejected"))
