"""Turns and settings for testing a back end alone, with no runtime around it."""

import os

import attrs

from nunchi_actors.contract import Actor, Message
from nunchi_actors.models.checking import sample_turn
from nunchi_actors.ports import Setup, Usage


class Host:
    """Records what a participant asks of its turn. Each page holds one older message."""

    def __init__(self):
        self.expansions = []
        self.spent = Usage()
        self.notes = []

    async def expand(self, *arguments):
        self.expansions.append(arguments)
        older = Message(id=f"old{len(self.expansions)}", author_id="zoe", text="earlier")
        page = await sample_turn("vigil").services.expand(*arguments)
        return attrs.evolve(page, events=(older,))

    def spend(self, usage):
        self.spent += usage

    def note(self, kind, detail):
        self.notes.append((kind, detail))


def turn_with(*lines, **fields):
    """Vigil's turn after these (author, text) lines, whose ids are m1, m2 and so on."""
    lines = lines or [("zoe", "hi")]
    events = tuple(Message(id=f"m{n}", author_id=a, text=t) for n, (a, t) in enumerate(lines, 1))
    turn = sample_turn("vigil")
    actors = {author: Actor() for author, _ in lines}
    wake = attrs.evolve(turn.wake, actors=actors, events=events, trigger_event_id=events[-1].id)
    usual = {"wake": wake, "services": Host(), "new_event_ids": (events[-1].id,)}
    return attrs.evolve(turn, **usual | fields)


def setup_in(directory, **environ):
    return Setup(
        state_directory=directory,
        base_directory=directory,
        environ={"PATH": os.environ["PATH"], **environ},
        transport_secrets=frozenset({"BOT_TOKEN"}),
    )
