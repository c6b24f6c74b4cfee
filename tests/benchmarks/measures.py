"""Each measure returns a dict of figures. Each runs in a process of its own."""

import gc
import statistics
import subprocess
import sys
import time
from pathlib import Path

import trio

import nunchi_actors as nunchi
from tests.benchmarks import rig


async def spoken_turns(rooms, turns):
    outcomes = []

    async def converse(room):
        for _ in range(turns // rooms):
            await rig.take_turn(room)

    async with rig.runtime(on_turn=lambda turn: outcomes.append(turn.outcome)) as runtime:
        agent = rig.agent()
        seats = [await rig.filled_room(runtime, agent, f"room{n}") for n in range(rooms)]
        await runtime.flush()
        began = time.perf_counter()
        async with trio.open_nursery() as nursery:
            for room in seats:
                nursery.start_soon(converse, room)
        await runtime.flush()
        seconds = time.perf_counter() - began
    assert outcomes == ["sent"] * turns
    return turns / seconds


async def one_room():
    return {"turns_1_room": await spoken_turns(1, 2000)}


async def hundred_rooms():
    return {"turns_100_rooms": await spoken_turns(100, 5000)}


async def ingest():
    figures, events = {}, 30_000
    for retention in (100, 10_000):
        blocked = trio.Event()

        async def never_answers(turn, blocked=blocked):
            blocked.set()
            await trio.sleep_forever()

        limits = nunchi.Limits(retention_events=retention, retention_bytes=retention * 1024)
        async with rig.runtime() as runtime:
            agent = rig.agent(participant=never_answers, limits=limits)
            room = await rig.filled_room(runtime, agent, "ops", retention)
            await room.observe(rig.message())
            await blocked.wait()
            await runtime.flush()
            began = time.perf_counter()
            for _ in range(events):
                await room.observe(rig.message())
            await runtime.flush()
            figures[f"ingest_{retention}"] = events / (time.perf_counter() - began)
    return figures


def resident_kib():
    gc.collect()
    return rig.process().memory_info().rss / 1024


async def dormant_rooms(count=100_000):
    async with rig.runtime() as runtime:
        agent = rig.agent(limits=nunchi.Limits(dormant_after_seconds=0.01))
        await rig.take_turn(await rig.filled_room(runtime, agent, "warm-up"))
        before = resident_kib()
        rooms = [await runtime.join(agent, room=f"room{n}", send=rig.send) for n in range(count)]
        for room in rooms[::50]:  # Some have been awake, and must give their memory back.
            await rig.take_turn(room)
        while runtime.statistics().rooms:  # noqa: ASYNC110
            await trio.sleep(0.05)
        return {"dormant_kib": (resident_kib() - before) / count}


async def rooms_in_mid_turn(count=10_000):
    waiting, all_waiting = [], trio.Event()

    async def never_answers(turn):
        waiting.append(len(turn.wake.events))
        if len(waiting) == count:
            all_waiting.set()
        await trio.sleep_forever()

    async with rig.runtime() as runtime:
        await rig.take_turn(await rig.filled_room(runtime, rig.agent(id="warm-up"), "warm-up"))
        agent = rig.agent(participant=never_answers, participant_timeout_seconds=3600)
        before = resident_kib()
        for n in range(count):
            room = await rig.filled_room(runtime, agent, f"room{n}", rig.WINDOW - 1)
            await room.observe(rig.message())
        await all_waiting.wait()
        await runtime.flush()
        assert set(waiting) == {rig.WINDOW}
        return {
            "mid_turn_kib": (resident_kib() - before) / count,
            "threads": rig.process().num_threads(),
        }


async def quiet_room_latency(turns=1000):
    async def p99_ms():
        latencies = []
        for _ in range(turns):
            await trio.sleep(0.002)
            began = time.perf_counter()
            await rig.take_turn(quiet)
            latencies.append(time.perf_counter() - began)
        return statistics.quantiles(latencies, n=100)[98] * 1000

    async def flood():
        while True:
            await loud.observe(rig.message())

    async with rig.runtime() as runtime, trio.open_nursery() as nursery:
        quiet = await rig.filled_room(runtime, rig.agent(), "quiet")
        loud = await rig.filled_room(runtime, rig.agent(), "loud")
        idle = await p99_ms()
        nursery.start_soon(flood)
        flooded = await p99_ms()
        nursery.cancel_scope.cancel()
    return {"p99_idle_ms": idle, "p99_flooded_ms": flooded}


async def start_up():
    python = [sys.executable, "-c"]
    commands = {
        "trio_ms": [*python, "import trio"],
        "import_ms": [*python, "import nunchi_actors"],
        "import_all_ms": [*python, "from nunchi_actors import *"],
        "help_ms": [Path(sys.executable).with_name("nunchi-trio"), "--help"],
    }
    times = {name: [] for name in commands}
    for _ in range(9):
        for name, command in commands.items():
            began = time.perf_counter()
            await trio.run_process(command, stdout=subprocess.DEVNULL)
            times[name].append((time.perf_counter() - began) * 1000)
    return {name: statistics.median(values) for name, values in times.items()}


SPEEDS = (one_room, hundred_rooms, ingest, quiet_room_latency)
ONCE = (dormant_rooms, rooms_in_mid_turn, start_up)
