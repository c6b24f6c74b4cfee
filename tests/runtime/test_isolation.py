"""The actors share no task, no context variable and no mutable object."""

import asyncio
import contextvars
import functools
import gc
import itertools
import re
import types

import attrs
import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.actors import attention, executor, host, observation, participant
from nunchi_actors.journal import RoomLog
from nunchi_actors.kernel import Address, Mailbox
from nunchi_actors.kernel.work import Ticket, Work
from nunchi_actors.testing import ScriptedCapability, ScriptedTransport, permit, scripted_agent
from tests.sweep.casts import ScriptedSessions

ACTORS = (
    observation.Observation,
    attention.Attention,
    participant.Participant,
    host.Host,
    executor.Executor,
)
# The ways out of an actor: a function, another's address, and the journal.
CHANNELS = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, functools.partial)
CHANNELS += (Address, RoomLog, type)
ATOMS = (str, bytes, int, float, type(None), re.Pattern)


def is_frozen(value):
    if not attrs.has(type(value)):
        return isinstance(value, tuple | frozenset)
    try:
        value.anything = None
    except attrs.exceptions.FrozenInstanceError:
        return True
    except AttributeError:
        return False


def mutable_objects(root):
    """By id, all mutable objects that can be reached from `root` without using a channel."""
    found, seen, pending = {}, {}, [root]
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, CHANNELS + ATOMS):
            continue
        seen[id(value)] = value
        if isinstance(value, types.MappingProxyType):
            pending += value.values()
            continue
        if not is_frozen(value):
            found[id(value)] = value
        # Trio's own objects lead to every task, and a ticket to all others of its room.
        if not (type(value).__module__.startswith("trio") or isinstance(value, Ticket | Work)):
            pending += gc.get_referents(value)
    return found


class Inspector:
    """Looks at all five actors, and at the message, whenever a message is sent or answered."""

    def __init__(self, monkeypatch):
        self.actors, self.messages, self.problems = {}, set(), set()
        for actor in ACTORS:
            monkeypatch.setattr(actor, "run", self._noting(actor.run))
        ask, tell = Mailbox.ask, Mailbox.tell

        async def inspected_ask(box, message):
            self.inspect(message)
            self.inspect(reply := await ask(box, message))
            return reply

        def inspected_tell(box, note, **options):
            self.inspect(note)
            tell(box, note, **options)

        monkeypatch.setattr(Mailbox, "ask", inspected_ask)
        monkeypatch.setattr(Mailbox, "tell", inspected_tell)

    def _noting(self, run):
        def noted(actor, **options):
            self.actors[type(actor).__name__] = actor
            return run(actor, **options)

        return noted

    def inspect(self, message):
        name = type(message).__name__
        self.messages.add(name)
        for value in mutable_objects(message).values():
            if not isinstance(value, Ticket):
                self.problems.add(f"{name} holds a {type(value).__name__}")
        reach = {name: mutable_objects(actor) for name, actor in self.actors.items()}
        for one, other in itertools.combinations(reach, 2):
            for shared in reach[one].keys() & reach[other].keys():
                self.problems.add(f"{one} and {other} share a {type(reach[one][shared]).__name__}")


async def live_through_every_message(directory):
    seats = ScriptedCapability()

    async def dig(turn):
        if turn.draft is None:
            await turn.expand("before")
            await chat.say("ops", "m2")
        return nunchi.Say("found it")

    async def book(turn):
        return nunchi.Say("booked") if turn.result else seats.proposal("m4")

    script = {"m1": dig, "m3": [nunchi.Wait(), None], "m4": book, "m5": ValueError("no")}
    agent = scripted_agent(
        ScriptedSessions(script),
        manners=nunchi.Manners(),
        authorization=permit(directory, seats.capability, needs_approval=True),
    )
    async with nunchi.open_runtime(directory / "state") as runtime:
        await runtime.attach(chat := ScriptedTransport(agent))
        for event_id in ("m1", "m3", "m4", "m5"):
            await chat.say("ops", event_id)
            await trio.sleep(30)
            for approval in runtime.approvals():
                await runtime.approve(approval.id)
        await chat.room("ops").delete("m1")
        await runtime.wait_idle()
    assert len(seats.booked) == 1


async def test_no_mutable_object_is_reachable_from_two_actors(
    autojump_clock, tmp_path, monkeypatch
):
    inspector = Inspector(monkeypatch)
    await live_through_every_message(tmp_path)
    assert len(inspector.actors) == 5
    calls = "Peek Open Refresh Expand Review Judge Compose AwaitOutlet Send KeepSilent Authorize"
    others = "Complete ReviewSession Observed Posted Progress Due Composed Failure Waiting"
    assert inspector.messages >= {*calls.split(), *others.split()}
    assert inspector.problems == set()


async def test_that_check_finds_a_shared_object(autojump_clock, tmp_path, monkeypatch):
    monkeypatch.setattr(Mailbox, "address", property(lambda mailbox: mailbox))
    monkeypatch.setattr(observation, "freeze", lambda facts: facts)
    inspector = Inspector(monkeypatch)
    await live_through_every_message(tmp_path)
    assert {"Observation and Host share a Mailbox", "Opened holds a dict"} <= inspector.problems


async def test_each_stage_has_its_own_task_and_context(autojump_clock, scene, tmp_path):
    setter, seen = contextvars.ContextVar("setter", default=None), []

    def visiting(answer):
        async def visit(_):
            seen.append((trio.lowlevel.current_task().name, setter.get()))
            setter.set("somebody")
            return answer

        return visit

    scene.judgment, scene.action = visiting(scene.judgment), visiting(scene.action)
    async with scene.open(tmp_path, send=visiting(nunchi.Delivery(status="sent"))):
        setter.set("whoever woke the room")
        scene.runtime.subscribe(lambda _: setter.set("a subscriber"))
        await scene.turn("m1")
        await scene.turn("m2")
    assert seen == [("attention", None), ("participant", None), ("executor", None)] * 2


async def test_what_attention_does_to_its_request_stays_there(autojump_clock, scene, tmp_path):
    async def vandal(request):
        request.actors.clear()
        request.facts["pace"].clear()
        return nunchi.Judgment(disposition="WAKE")

    scene.judgment = vandal
    async with scene.open(tmp_path, manners=nunchi.Manners()):
        await scene.turn("m1")
    assert "zoe" in scene.turns[0].wake.actors
    assert scene.turns[0].facts["pace"]


async def test_a_cancelled_turn_still_shows_its_tokens(autojump_clock, scene, tmp_path):
    async def spend_and_stop(turn):
        turn.spend(nunchi.Usage(70, 7))
        scene.room.cancel()
        await trio.sleep_forever()

    scene.action = spend_and_stop
    async with scene.open(tmp_path):
        await scene.turn("m1")
    assert [(r.outcome, r.input_tokens) for r in scene.records] == [("cancelled", 70)]


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


RAISED = {
    "SystemExit": lambda: SystemExit(3),
    "CancelledError": asyncio.CancelledError,
    "GeneratorExit": GeneratorExit,
    "group": lambda: BaseExceptionGroup("both", [SystemExit(), ValueError()]),
    "Cancelled": lambda: trio.Cancelled._create(source="explicit", source_task=None, reason=None),
    "Unprintable": Unprintable,
}
# Where other people's code runs, and how the turn ends if it raises there.
PLACES = {
    "attention": "sent",
    "participant": "error",
    "ready": "error",
    "parts": "error",
    "typing": "sent",
    "send": "unknown",
    "subscriber": "sent",
    "discard": "sent",
    "resource_id": "denied",
    "stage": "error",
    "clean-up": "sent",
    "perform": "unknown",
}


@pytest.mark.parametrize("raised", RAISED)
@pytest.mark.parametrize("place", PLACES)
async def test_whatever_outside_code_raises_costs_only_its_turn(
    autojump_clock, tmp_path, place, raised
):
    struck, records = [], []

    def at(name, value=None):
        if name == place and not struck:
            struck.append(name)
            raise RAISED[raised]()
        return value

    def later(name, value=None):
        async def call(*_):
            await trio.sleep(0.1)
            return at(name, value)

        return call

    class Outlet(nunchi.Outlet):
        ready, send = later("ready"), later("send", nunchi.Delivery(status="sent"))

        def parts(self, action):
            return at("parts", 1)

        async def typing(self):
            at("typing")

    async def stage(staging):
        staging.held.callback(at, "clean-up")
        return at("stage", nunchi.Staged())

    class Participant:
        async def __call__(self, turn):
            turn.fork("first", "print", resumed=False)
            turn.fork("second", "print", resumed=False)
            is_privileged = place in ("resource_id", "stage", "clean-up", "perform")
            proposal = seats.proposal(origin := turn.wake.trigger_event_id, origin)
            return await later("participant", proposal if is_privileged else nunchi.Say("hi"))()

        def discard(self, session_id):
            at("discard")

        def keep_only(self, session_ids):
            pass

    seats = ScriptedCapability()
    capability = attrs.evolve(
        seats.capability,
        resource_id=lambda operation: at("resource_id", seats.capability.resource_id(operation)),
        stage=stage,
        perform=later("perform", nunchi.Delivery(status="sent")),
    )
    if place == "resource_id":  # It is asked twice, before and after staging.
        capability = attrs.evolve(capability, stage=None)
    agent = scripted_agent(
        Participant(),
        attention=later("attention", nunchi.Judgment(disposition="WAKE")),
        authorization=permit(tmp_path, capability, platform="python"),
    )
    async with nunchi.open_runtime(
        tmp_path / "state", on_turn=lambda _: at("subscriber")
    ) as runtime:
        runtime.subscribe(records.append)
        room = await runtime.join(agent, room="ops", send=Outlet())
        for event_id in ("m1", "m2"):
            await room.observe(nunchi.Message(id=event_id, author_id="zoe", text="hi"))
            await room.wait_idle()
        assert runtime.statistics().rooms[0].restarts == 0
    assert struck
    assert [record.outcome for record in records] == [PLACES[place], "sent"]
