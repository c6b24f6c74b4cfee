"""Holding each turn's result against what a chat service has stored."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from nunchi_actors.ports import Agent, Limits, Say, Transport, Turn

from .scripted import ScriptedParticipant, scripted_agent
from .setting import Scenario
from .world import World

T = TypeVar("T", bound=Transport)

PATIENCE_SECONDS = 120


def transport_scenario(
    build: Callable[[Agent], T], *, posts: Callable[[T], Sequence[str]]
) -> Scenario:
    """For `sweep`: an agent answers what the transport delivers by itself, once it is attached.

    `posts` gives the texts that the service has stored, to which each turn's result must be true.
    """

    async def scenario(world: World) -> None:
        transport = build(patient_agent(ScriptedParticipant(default=numbered_answer)))
        require_true_results(world, lambda: posts(transport))
        await world.runtime.attach(transport)
        began = await world.until(lambda: world.fault or world.turns(), PATIENCE_SECONDS)
        require(began, "the transport delivered nothing that started a turn")

    scenario.__name__ = f"transport_scenario({getattr(build, '__name__', '...')}, posts=...)"
    return scenario


async def numbered_answer(turn: Turn) -> Say:
    return Say(f"answer {turn.wake.request_id}")


def patient_agent(participant: ScriptedParticipant) -> Agent:
    return scripted_agent(participant, limits=Limits(turn_seconds=PATIENCE_SECONDS))


def require_true_results(world: World, posts: Callable[[], Sequence[str]]) -> None:
    @world.invariant
    def deliveries_are_true() -> None:
        stored = list(posts())
        for turn in world.turns():
            count = stored.count(f"answer {turn.request_id}")
            allowed = {"sent": (1,), "unknown": (0, 1)}.get(turn.outcome, (0,))
            require(count in allowed, f"{turn.request_id} is {turn.outcome}, with {count} posts")


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)
