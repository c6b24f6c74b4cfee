"""Instant back ends, manners off, a 24-event window and the real durable journal."""

import itertools
import os
import tempfile
from contextlib import asynccontextmanager

import psutil

import nunchi_actors as nunchi

WINDOW = 24
TEXT = "does anyone know why the staging deploy is stuck on the migration step?"
_numbers = itertools.count()


async def judge(request):
    return nunchi.Judgment(disposition="WAKE")


async def speak(turn):
    return nunchi.Say(text="It is waiting for a lock on the orders table.")


async def send(action):
    return nunchi.Delivery(status="sent")


def agent(**settings):
    defaults = {"id": "vigil", "attention": judge, "participant": speak, "manners": None}
    return nunchi.Agent(**defaults | settings)


def message():
    number = next(_numbers)
    return nunchi.Message(id=f"m{number}", author_id=f"person{number % 5}", text=TEXT)


@asynccontextmanager
async def runtime(**options):
    """On the disk that TMPDIR names, as the baseline is."""
    with tempfile.TemporaryDirectory() as directory:
        async with nunchi.open_runtime(directory, **options) as opened:
            yield opened


async def filled_room(runtime, agent, name, events=WINDOW):
    room = await runtime.join(agent, room=name, send=send)
    for _ in range(events):
        await room.observe(message(), context_only=True)
    return room


async def take_turn(room):
    await room.observe(message())
    await room.wait_idle()


def process():
    return psutil.Process(os.getpid())
