"""The real process is killed, and the next one is given all of the input again."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from nunchi_actors import open_reader
from tests.support.command import Cli, encode, json_lines

from . import mortal
from .sizes import IS_FULL

ANSWER = """cat > /dev/null; echo '{"kind": "message", "text": "hello"}'"""
CONFIGURATION = f"""
state_directory = "state"

[[agents]]
id = "vigil"
instructions = "Be brief."
transport = {{ kind = "stdio" }}
attention = {{ kind = "off" }}
participant = {{ kind = "command", argv = {json.dumps(["/bin/sh", "-c", ANSWER])} }}
manners = {{ settle_seconds = 0.03, look_again = false }}
"""

# Where the process dies; whether its post went out; what the turn may be recorded as.
DEATHS = [
    ("before", "event", False, {None}),
    ("after", "event", False, {None, "cancelled", "unknown"}),  # A commit can hold several.
    ("after", "turn", False, {"cancelled", "unknown"}),
    ("before", "intent", False, {None, "cancelled"}),
    ("after", "intent", False, {"unknown"}),
    ("before", "result", True, {"unknown"}),
    ("after", "result", True, {"sent"}),
]


class Lives:
    """One state directory, and what must hold over all the processes that use it."""

    def __init__(self, directory):
        self.cli = Cli(directory)
        self.cli.configure(CONFIGURATION)
        self.lines = []
        self.posts = []
        self.durable = set()
        self.outcomes = {}  # By trigger.

    def add_line(self, room):
        event_id = f"m{len(self.lines)}"
        self.lines.append({"room": room, "id": event_id, "author": "zoe", "text": "hi"})
        return event_id

    def one_has_ended(self, posts):
        self.posts += posts
        with open_reader(self.cli.directory / "state") as journal:
            assert journal.verify().problems == ()
            durable = {event.id for event in journal.events()}
            turns = list(journal.turns())
        outcomes = {turn.trigger_event_id: turn.outcome for turn in turns}
        answered = Counter(post["origin_event_id"] for post in self.posts)
        assert durable >= self.durable | answered.keys(), "a durable event was lost"
        assert set(answered.values()) <= {1}, "a post was repeated"
        assert len(outcomes) == len(turns), "an event had two turns"
        assert not (outcomes.keys() - self.outcomes.keys()) & self.durable, "a turn was revived"
        assert self.outcomes.items() <= outcomes.items(), "an outcome was changed"
        for trigger in answered.keys() | outcomes.keys():
            if outcomes[trigger] != "unknown":
                assert (outcomes[trigger] == "sent") == (trigger in answered)
        self.durable, self.outcomes = durable, outcomes

    def the_last_one_works(self):
        event_id = self.add_line("last")
        self.one_has_ended(self.cli.run("run", lines=self.lines).rows)
        assert self.outcomes[event_id] == "sent"
        assert self.durable >= {line["id"] for line in self.lines}


@pytest.mark.slow
def test_killed_at_each_durable_boundary(tmp_path):
    lives = Lives(tmp_path)
    for side, boundary, has_posted, outcomes in DEATHS:
        event_id = lives.add_line("ops")
        died = subprocess.run(
            [sys.executable, mortal.__file__, side, boundary, event_id, "run"],
            input=encode(lives.lines),
            env=lives.cli.environment,
            cwd=tmp_path,
            capture_output=True,
        )
        assert died.returncode == -signal.SIGKILL, died.stderr
        posts = json_lines(died.stdout.decode())
        lives.one_has_ended(posts)
        assert (event_id in [post["origin_event_id"] for post in posts]) == has_posted
        assert lives.outcomes.get(event_id) in outcomes, (side, boundary)
        if (side, boundary) == ("before", "event"):
            assert event_id not in lives.durable
            lives.lines.pop()
        elif side == "after":
            assert event_id in lives.durable
    lives.the_last_one_works()


@pytest.mark.parametrize("seed", range(4 if IS_FULL else 1))
@pytest.mark.slow
def test_killed_at_random_moments(tmp_path, seed):
    lives, chance = Lives(tmp_path), random.Random(seed)
    for _ in range(6 if IS_FULL else 2):
        with lives.cli.start("run") as process:
            lives.add_line("first")
            process.send(*lives.lines)
            process.wait_for(lambda: process.rows)
            for _ in range(chance.randrange(5, 40)):
                lives.add_line(f"room-{chance.randrange(6)}")
                process.send(lives.lines[-1])
                time.sleep(chance.random() / 50)
            died = process.stop(signal.SIGKILL, expect=-signal.SIGKILL)
        lives.one_has_ended(died.rows)
    lives.the_last_one_works()
