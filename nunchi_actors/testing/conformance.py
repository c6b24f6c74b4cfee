"""What the runtime relies on from any transport, as checks to run against your own."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager

from nunchi_actors.contract import Message
from nunchi_actors.ports import PART_SECONDS, Reply, Turn

from .deliveries import (
    PATIENCE_SECONDS,
    numbered_answer,
    patient_agent,
    require,
    require_true_results,
)
from .platforms import Platform, Unsupported
from .scripted import ScriptedParticipant
from .setting import Scenario
from .sweeps import replay, sweep
from .world import World

_SKIPPED = "the rest is skipped: the platform lacks an optional method"
_TEXTS = ("first", "눈치 👀 naïve", 'two\nlines, "quoted" \\ {braces}')


def check_transport(
    open_platform: Callable[[], AbstractAsyncContextManager[Platform]],
    *,
    checks: Iterable[str] | None = None,
    every: int = 1,
    real_time: bool = False,
) -> list[str]:
    """Run `TRANSPORT_CHECKS`, or those named, each on a fresh platform. Raises `AssertionError`.

    Returns the checks that were skipped, because the platform lacks an optional method.
    `every` and `real_time` are those of `sweep`.
    """
    checks = [checks] if isinstance(checks, str) else checks
    names = list(TRANSPORT_CHECKS if checks is None else checks)
    if unknown := [name for name in names if name not in TRANSPORT_CHECKS]:
        raise ValueError(f"no check is named {unknown[0]!r}; see TRANSPORT_CHECKS")
    skipped = []
    for name in names:
        check = TRANSPORT_CHECKS[name]
        if check is survives_every_fault:
            sweep(check, seeds=1, every=every, around=open_platform, real_time=real_time)
        else:
            trace = replay(check, around=open_platform, real_time=real_time).trace
            skipped += [name for line in trace if line.text == _SKIPPED]
    return skipped


async def _seat(world: World, answer: object = numbered_answer) -> ScriptedParticipant:
    participant = ScriptedParticipant(default=answer)
    require_true_results(world, world.fixture.posts)
    await world.runtime.attach(world.fixture.transport(patient_agent(participant)))
    return participant


async def _exchange(world: World, text: str) -> str | None:
    """Say something, and wait for the outcome of the turn that follows."""
    ended = len(world.turns())
    await world.fixture.say(text)
    await world.until(lambda: world.fault or len(world.turns()) > ended, PATIENCE_SECONDS)
    await world.quiet()
    require(world.fault or len(world.turns()) > ended, f"{text!r} started no turn")
    return None if world.fault else world.turns()[ended].outcome


@contextmanager
def _optional(world: World) -> Iterator[None]:
    try:
        yield
    except Unsupported:
        world.note(_SKIPPED)


async def delivers_messages(world: World) -> None:
    """In order, each with its own id, and with its text unchanged."""
    participant = await _seat(world, None)

    def heard() -> tuple[str, ...]:
        events = participant.turns[-1].wake.events if participant.turns else ()
        return tuple(event.text for event in events if isinstance(event, Message))

    for text in _TEXTS:  # In a burst: one at a time, they could not overtake each other.
        await world.fixture.say(text)
    await world.until(lambda: len(heard()) >= len(_TEXTS), PATIENCE_SECONDS)
    await world.quiet()
    require(heard() == _TEXTS, f"the agent heard {heard()}")


async def posts_once(world: World) -> None:
    """A post is acknowledged, is context from then on, and does not wake its author."""
    participant = await _seat(world)
    outcomes = [await _exchange(world, text) for text in ("one", "two")]
    require(outcomes == ["sent", "sent"], f"the turns ended as {outcomes}")
    require(len(world.turns()) == 2, "the agent's own post started a turn")
    wake = participant.turns[-1].wake
    own = [e for e in wake.events if isinstance(e, Message) and e.text.startswith("answer")]
    require(len(own) == 1, f"the agent sees its first post {len(own)} times")


async def replies(world: World) -> None:
    """The target is the one that the agent chose: neither the trigger nor the oldest message."""

    async def reply(turn: Turn) -> Reply | None:
        ids = {event.text: event.id for event in turn.wake.events if isinstance(event, Message)}
        if ids.get("third") != turn.wake.trigger_event_id:
            return None
        return Reply(text=(await numbered_answer(turn)).text, target_event_id=ids["second"])

    await _seat(world, reply)
    *_, outcome = [await _exchange(world, text) for text in ("first", "second", "third")]
    require(outcome == "sent", f"the reply ended as {outcome}")
    with _optional(world):
        target = world.fixture.replied_to()
        require(target == "second", f"a reply to 'second' is shown as one to {target!r}")


async def restarts(world: World) -> None:
    """After `run` has crashed, a second call of it hears and posts again."""
    await _seat(world)
    await _exchange(world, "before")
    [transport] = world.runtime.transports
    transport.fail(ConnectionResetError("the connection was lost"))
    require(await world.until(lambda: transport.is_running, PATIENCE_SECONDS), "no restart")
    outcome = await _exchange(world, "after")
    require(outcome == "sent", f"the turn after the restart ended as {outcome}")


async def starts_nothing_after_the_deadline(world: World) -> None:
    await _seat(world)
    gate = world.hold("effect")
    await world.fixture.say("one")
    require(await world.until(lambda: world.history.effects, PATIENCE_SECONDS), "no send began")
    world.jump(PART_SECONDS + 0.001)
    gate.release()
    await world.quiet()
    require(not world.fixture.posts(), "a post was attempted after `Effect.deadline`")


async def reports_a_refusal(world: World) -> None:
    await _seat(world)
    with _optional(world):
        world.fixture.refuse_next_post()
        outcome = await _exchange(world, "one")
        require(outcome in ("failed", "unavailable"), f"a refused post ended as {outcome}")


async def doubts_a_lost_acknowledgement(world: World) -> None:
    """It ends `unknown`, or `sent` if the transport found the post, and is not posted twice."""
    await _seat(world)
    with _optional(world):
        world.fixture.lose_next_acknowledgement()
        outcome = await _exchange(world, "one")
        require(outcome in ("unknown", "sent"), f"a stored post ended as {outcome}")


async def survives_every_fault(world: World) -> None:
    await _seat(world)
    await _exchange(world, "one")


TRANSPORT_CHECKS: dict[str, Scenario] = {
    check.__name__: check
    for check in (
        delivers_messages,
        posts_once,
        replies,
        restarts,
        starts_nothing_after_the_deadline,
        reports_a_refusal,
        doubts_a_lost_acknowledgement,
        survives_every_fault,
    )
}
