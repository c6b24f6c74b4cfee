import json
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
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [int(path.parent.name)] * (str(mark).encode() in path.read_bytes())
    return found
