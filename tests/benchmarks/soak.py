"""A million events and 100,000 turns over 1,000 rooms, with cancels and actor crashes.

`python -m tests.benchmarks.soak`. Retention is cut to a few seconds, so that the journal reaches
within minutes the level that it would otherwise reach in a month.
"""

import argparse
import logging
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import trio

import nunchi_actors as nunchi
from tests.benchmarks import rig
from tests.benchmarks.measures import resident_kib

ROOMS = 1000
EVENTS_A_TURN = 10
RETENTION_SECONDS = 15
ACTORS = ("observation", "executor", "attention", "participant", "host")


async def converse(runtime, agent, name, rounds, chance, faults):
    room = await runtime.join(agent, room=name, send=rig.send)
    async for _ in rounds:
        for _ in range(EVENTS_A_TURN - 1):
            await room.observe(rig.message(), context_only=True)
        await room.observe(rig.message())
        if (roll := chance.random()) < 0.03:
            for _ in range(chance.randrange(40)):
                await trio.lowlevel.checkpoint()
            faults["cancels" if roll < 0.02 else "crashes"] += 1
            if roll < 0.02:
                room.cancel()
            elif tree := runtime._commons.rooms.get(room._key):
                tree.supervisor.kill(chance.choice(ACTORS))
        await room.wait_idle()


async def seconds_to_start(directory):
    began = time.perf_counter()
    async with nunchi.open_runtime(directory) as runtime:
        await rig.take_turn(await runtime.join(rig.agent(), room="room0", send=rig.send))
        return time.perf_counter() - began


async def soak(directory, turns):
    outcomes, faults, chance = Counter(), Counter(), random.Random(0)
    empty_start = await seconds_to_start(directory)
    began = time.perf_counter()

    def report():
        journal = sum(file.stat().st_size for file in directory.iterdir()) / 2**20
        figures = (resident_kib() / 1024, rig.process().num_fds(), journal)
        print(f"{outcomes.total():>8}", *(f"{figure:>12.0f}" for figure in figures), flush=True)

    print(f"{'turns':>8} {'memory MiB':>12} {'descriptors':>12} {'journal MiB':>12}")
    async with nunchi.open_runtime(
        directory,
        on_turn=lambda turn: outcomes.update([turn.outcome]),
        retention_days=RETENTION_SECONDS / 86_400,
    ) as runtime:
        agent = rig.agent(limits=nunchi.Limits(retention_events=128))
        offer, rounds = trio.open_memory_channel(0)
        async with trio.open_nursery() as nursery, offer:
            for n in range(ROOMS):
                nursery.start_soon(converse, runtime, agent, f"room{n}", rounds, chance, faults)
            for tenth in range(1, 11):
                while outcomes.total() < turns * tenth / 10:
                    await offer.send(None)
                    faults["events"] += EVENTS_A_TURN
                report()
    print(f"{time.perf_counter() - began:.0f} s, {dict(faults)}, {dict(outcomes)}")
    with nunchi.open_reader(directory) as reader:
        verification = reader.verify()
    print("verify:", verification.problems or "passed", dict(verification.counts))
    full_start = await seconds_to_start(directory)
    print(
        f"start to first reply: {empty_start * 1000:.0f} ms empty, {full_start * 1000:.0f} ms now"
    )
    return bool(verification.problems)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100_000)
    logging.disable(logging.ERROR)  # The injected crashes.
    with tempfile.TemporaryDirectory() as folder:
        raise SystemExit(trio.run(soak, Path(folder), parser.parse_args().turns))
