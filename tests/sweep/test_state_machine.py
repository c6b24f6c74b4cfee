"""Many rooms under any mix of events, duplicates, cancels, crashes and restarts, and a model."""

from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field

import trio
import trio.testing
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from nunchi_actors.testing import ScriptedTransport, open_world, scripted_agent
from nunchi_actors.testing.history import Key
from nunchi_actors.testing.internals import ACTORS
from nunchi_actors.testing.scheduling import seeded
from nunchi_actors.testing.scripted import spin

from .sizes import IS_FULL

ROOMS = tuple("abcde")
rooms = st.sampled_from(ROOMS)


@dataclass
class RoomModel:
    events: list = field(default_factory=list)  # In order, each once.
    flushed: int = 0  # How many of them are promised to be durable.
    answerable: set = field(default_factory=set)  # Not answered, cancelled or from an earlier life.
    owed: str | None = None  # The event that has to be answered before the room is idle.
    crashes: int = 0  # Since the room last settled. While it restarts, nothing is owed.

    def drop_work(self):
        self.answerable.clear()
        self.owed = None


class Process:
    """Trio as a guest: it runs only during `do`, so a rule can leave turns half done."""

    def __init__(self):
        self.world = self.chat = self.outcome = None
        self._ticks = deque()
        self._orders, self._inbox = trio.open_memory_channel(1)
        trio.lowlevel.start_guest_run(
            self._live,
            run_sync_soon_threadsafe=self._ticks.append,
            done_callback=lambda outcome: setattr(self, "outcome", outcome),
            clock=trio.testing.MockClock(autojump_threshold=0),
        )
        self.do(spin, 0)

    def do(self, call, *arguments):
        done = []
        self._orders.send_nowait((call, arguments, done))
        while not done and not self.outcome:
            self._ticks.popleft()()
        if self.outcome:
            self.outcome.unwrap()

    def restart(self, *, orderly):
        self.do(None, orderly)
        self.do(spin, 0)

    def close(self):
        self._orders.close()
        if not self.outcome:
            while not self.outcome:
                self._ticks.popleft()()
            self.outcome.unwrap()

    async def _live(self):
        image = None
        while True:
            async with open_world(image) as self.world:
                self.chat = ScriptedTransport(scripted_agent())
                await self.world.runtime.attach(self.chat)
                async for call, arguments, done in self._inbox:
                    if call is None:
                        break
                    await call(*arguments)
                    done.append(True)
                else:
                    return
                image = self.world.store.image
                self.begun = list(self.world.history.effects)
            image = self.world.store.image if arguments[0] else image
            done.append(True)


class Rooms(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.held = ExitStack()
        self.models = {room: RoomModel() for room in ROOMS}
        self.checked = 0  # How many of this life's effects the model has seen.

    @initialize(seed=st.integers(0, 999))
    def start(self, seed):
        self.held.enter_context(seeded(seed))
        self.process = Process()
        self.held.callback(self.process.close)

    def teardown(self):
        with self.held:
            if hasattr(self, "process") and not self.process.outcome:
                self.settle()

    @rule(room=rooms, then=st.integers(0, 30))
    def say(self, room, then):
        model = self.models[room]
        event_id = f"m{len(model.events)}"  # After a power cut, this delivers a lost event again.
        self.process.do(self.process.chat.say, room, event_id)
        model.events.append(event_id)
        model.answerable.add(event_id)
        model.owed = None if model.crashes else event_id
        self.process.do(spin, then)

    @rule(room=rooms, index=st.integers(0, 9))
    def repeat(self, room, index):
        if events := self.models[room].events:
            self.process.do(self.process.chat.say, room, events[index % len(events)])

    @rule(steps=st.integers(1, 12))
    def run(self, steps):
        self.process.do(spin, steps)

    @rule(room=st.none() | rooms)
    def cancel(self, room):
        self.process.world.runtime.cancel(room=room)
        for name in [room] if room else ROOMS:
            self.models[name].drop_work()

    @rule(room=rooms, actor=st.sampled_from(ACTORS))
    def crash(self, room, actor):
        model = self.models[room]
        if model.crashes < 4:  # More would quarantine the room.
            model.crashes += 1
            model.owed = None
            self.process.world.saboteur.kill(Key("vigil", room), actor)

    @rule()
    def settle(self):
        world = self.process.world
        self.process.do(trio.sleep, 61)  # Restores the restart budget.
        self.process.do(world.quiet)
        self.process.do(world.runtime.flush)
        self.posts_answer_live_events()
        for room, model in self.models.items():
            assert model.owed is None, f"{model.owed} in {room} was not answered"
            assert self.stored(room) == model.events
            model.flushed, model.crashes = len(model.events), 0

    @rule(orderly=st.booleans())
    def restart(self, orderly):
        self.process.restart(orderly=orderly)
        self.posts_answer_live_events(self.process.begun)
        self.checked = 0
        with self.process.world.store.durable() as journal:
            outcomes = {turn.request_id: turn.outcome for turn in journal.turns()}
        for effect in self.process.begun:
            assert outcomes[effect.request_id] in (["sent"] if orderly else ["sent", "unknown"])
        for room, model in self.models.items():
            stored = self.stored(room)
            assert stored == model.events[: len(stored)]
            assert len(stored) >= (len(model.events) if orderly else model.flushed)
            self.models[room] = RoomModel(stored, flushed=len(stored))

    @invariant()
    def posts_answer_live_events(self, effects=None):
        effects = self.process.world.history.effects if effects is None else effects
        for effect in effects[self.checked :]:
            model, origin = self.models[effect.key.room], effect.action["origin_event_id"]
            assert origin in model.answerable
            model.answerable -= set(model.events[: model.events.index(origin) + 1])
            model.owed = None if model.owed == origin else model.owed
        self.checked = len(effects)

    def stored(self, room):
        with self.process.world.store.durable() as journal:
            return [e.id for e in journal.events(room=room) if e.document["author_id"] == "zoe"]


TestRooms = Rooms.TestCase
TestRooms.settings = settings(
    max_examples=200 if IS_FULL else 15,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
