"""The installed command, with agents whose back ends are `scripted.py`."""

import json
import sys
from pathlib import Path

from nunchi_actors.journal import open_reader
from tests.support.command import Cli, json_lines

ARGV = json.dumps([sys.executable, "-IS", str(Path(__file__).with_name("scripted.py"))])
COMMAND = f'kind = "command"\nargv = {ARGV}\n'
OFF = 'kind = "off"\n'
NO_WAITING = "settle_seconds = 0\nlook_again = false\n"


def agent(id="vigil", transport='kind = "stdio"', attention=OFF, participant=COMMAND, **more):
    tables = {"transport": transport, "attention": attention, "participant": participant}
    tables |= {"manners": NO_WAITING, **more}
    head = f'[[agents]]\nid = "{id}"\nnames = ["{id.title()}"]\ninstructions = "Be brief."\n'
    return head + "".join(f"[agents.{name}]\n{keys}\n" for name, keys in tables.items())


def line(id, room="main", **steps):
    """A message from zoe, which scripts the turn that it starts."""
    return {"room": room, "id": id, "author": "zoe", "text": json.dumps(steps) if steps else "hi"}


class Stage(Cli):
    def __init__(self, directory, *agents, **environment):
        super().__init__(directory, **environment)
        self.configure('state_directory = "state"\n' + "".join(agents or [agent()]))

    def calls(self, role="participant"):
        log = self.directory / "calls.jsonl"
        calls = json_lines(log.read_text()) if log.exists() else []
        return [call for call in calls if call["role"] == role]

    def release(self, gate):
        (self.directory / gate).touch()

    def outcomes(self):
        with open_reader(self.directory / "state") as reader:
            return {turn.trigger_event_id: turn.outcome for turn in reader.turns()}
