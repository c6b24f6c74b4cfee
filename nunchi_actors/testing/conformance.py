"""What the runtime relies on from any transport, as checks to run against your own."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager

from nunchi_actors.contract import Message
from nunchi_actors.ports import PART_SECONDS, Agent, Limits, Reply, Say, Transport, Turn

from .scripted import ScriptedParticipant, scripted_agent
from .setting import Scenario
from .sweeps import replay, sweep
from .world import World

_PATIENCE_SECONDS = 120
_TEXTS = ("first", "눈치 👀 naïve", 'two\nlines, "quoted" \\ {braces}')


class Platform:
    """Your chat service with one room, as the checks drive it. Override the first three."""

    def transport(self, agent: Agent) -> Transport:
        """The transport under test, with `agent` seated in the room."""
        raise NotImplementedError

    async def say(self, text: str) -> None:
        """A person writes a new message."""
        raise NotImplementedError

    def posts(self) -> Sequence[str]:
        """The text of every post by the agent that the service has stored."""
        raise NotImplementedError

    def refuse_next_post(self) -> None:
        """Optional. The service turns the next post down for good, and says so."""
        raise _Unsupported

    def lose_next_acknowledgement(self) -> None:
        """Optional. The service stores the next post, and its answer never arrives."""
        raise _Unsupported


class _Unsupported(NotImplementedError):
    pass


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
            skipped += [name for line in trace if line.text == "skipped"]
    return skipped


async def _answer(turn: Turn) -> Say:
    return Say(f"answer {turn.wake.request_id}")


async def _seat(world: World, answer: object = _answer) -> ScriptedParticipant:
    participant = ScriptedParticipant(default=answer)
    platform: Platform = world.fixture

    @world.invariant
    def deliveries_are_true() -> None:
        posts = list(platform.posts())
        for turn in world.turns():
            count = posts.count(f"answer {turn.request_id}")
            allowed = {"sent": (1,), "unknown": (0, 1)}.get(turn.outcome, (0,))
            _require(count in allowed, f"{turn.request_id} is {turn.outcome}, with {count} posts")

    agent = scripted_agent(participant, limits=Limits(turn_seconds=_PATIENCE_SECONDS))
    await world.runtime.attach(platform.transport(agent))
    return participant


async def _exchange(world: World, text: str) -> str | None:
    """Say something, and wait for the outcome of the turn that follows."""
    ended = len(world.turns())
    await world.fixture.say(text)
    await world.until(lambda: world.fault or len(world.turns()) > ended, _PATIENCE_SECONDS)
    await world.quiet()
    _require(world.fault or len(world.turns()) > ended, f"{text!r} started no turn")
    return None if world.fault else world.turns()[ended].outcome


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)


def _supports(world: World, arrange: Callable[[], None]) -> bool:
    try:
        arrange()
    except _Unsupported:
        world.note("skipped")
        return False
    return True


async def delivers_messages(world: World) -> None:
    """In order, each with its own id, and with its text unchanged."""
    participant = await _seat(world, None)

    def heard() -> tuple[str, ...]:
        events = participant.turns[-1].wake.events if participant.turns else ()
        return tuple(event.text for event in events if isinstance(event, Message))

    for text in _TEXTS:  # In a burst: one at a time, they could not overtake each other.
        await world.fixture.say(text)
    await world.until(lambda: len(heard()) >= len(_TEXTS), _PATIENCE_SECONDS)
    await world.quiet()
    _require(heard() == _TEXTS, f"the agent heard {heard()}")


async def posts_once(world: World) -> None:
    """A post is acknowledged, is context from then on, and does not wake its author."""
    participant = await _seat(world)
    outcomes = [await _exchange(world, text) for text in ("one", "two")]
    _require(outcomes == ["sent", "sent"], f"the turns ended as {outcomes}")
    _require(len(world.turns()) == 2, "the agent's own post started a turn")
    wake = participant.turns[-1].wake
    own = [e for e in wake.events if isinstance(e, Message) and e.text.startswith("answer")]
    _require(len(own) == 1, f"the agent sees its first post {len(own)} times")


async def replies(world: World) -> None:
    async def reply(turn: Turn) -> Reply:
        return Reply(text=(await _answer(turn)).text, target_event_id=turn.wake.trigger_event_id)

    world.checks_next_turn = False  # Its trigger is no message that the service knows.
    await _seat(world, reply)
    outcome = await _exchange(world, "one")
    _require(outcome == "sent", f"the reply ended as {outcome}")


async def restarts(world: World) -> None:
    """After `run` has crashed, a second call of it hears and posts again."""
    await _seat(world)
    await _exchange(world, "before")
    [transport] = world.runtime.transports
    transport.fail(ConnectionResetError("the connection was lost"))
    _require(await world.until(lambda: transport.is_running, _PATIENCE_SECONDS), "no restart")
    outcome = await _exchange(world, "after")
    _require(outcome == "sent", f"the turn after the restart ended as {outcome}")


async def starts_nothing_after_the_deadline(world: World) -> None:
    await _seat(world)
    gate = world.hold("effect")
    await world.fixture.say("one")
    _require(await world.until(lambda: world.history.effects, _PATIENCE_SECONDS), "no send began")
    world.jump(PART_SECONDS + 0.001)
    gate.release()
    await world.quiet()
    _require(not world.fixture.posts(), "a post was attempted after `Effect.deadline`")


async def reports_a_refusal(world: World) -> None:
    await _seat(world)
    if _supports(world, world.fixture.refuse_next_post):
        outcome = await _exchange(world, "one")
        _require(outcome in ("failed", "unavailable"), f"a refused post ended as {outcome}")


async def doubts_a_lost_acknowledgement(world: World) -> None:
    """It ends `unknown`, or `sent` if the transport found the post, and is not posted twice."""
    await _seat(world)
    if _supports(world, world.fixture.lose_next_acknowledgement):
        outcome = await _exchange(world, "one")
        _require(outcome in ("unknown", "sent"), f"a stored post ended as {outcome}")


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
