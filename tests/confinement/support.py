import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from nunchi_actors.participants.command import CommandParticipantSettings
from tests.agents.bench import turn_for

PROBER = str(Path(__file__).with_name("prober.py"))


def address_of(server):
    return server.url.partition("://")[2]


def prober(bench, setup=None, **keys):
    keys = {"argv": (sys.executable, PROBER), "network": "llm_only", **keys}
    return CommandParticipantSettings(**keys).build(setup or bench.setup(), "vigil")


def asking(*steps):
    return json.dumps(steps, default=str)


async def results(participant, *steps, turn=None):
    action = await participant(turn or turn_for(asking(*steps)))
    return json.loads(action.text.removeprefix("did "))


def marked(mark):
    """The living processes that have this in their arguments."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):  # `glob` raises if one ends meanwhile.
        with suppress(OSError):
            found += [int(pid)] * (str(mark).encode() in Path("/proc", pid, "cmdline").read_bytes())
    return found
