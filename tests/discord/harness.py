"""The real runtime and the real discord.py, seated on the stand-in."""

from contextlib import asynccontextmanager

import trio
from attrs import define, field

import nunchi_actors as nunchi
from nunchi_actors.testing.discord import open_discord
from nunchi_actors.transports.discord import DiscordTransport, Pacing, Seat


def quick():
    return Pacing(retry_seconds=0.02, retry_max_seconds=0.1, session_seconds=0.01)


@define(eq=False)
class Script:
    """A participant that gives `answers` in order, and then silence. `gate` holds a turn open."""

    answers: list = field(factory=list)
    turns: list = field(factory=list)
    gate: trio.Event | None = None

    async def __call__(self, turn):
        self.turns.append(turn)
        answer = self.answers.pop(0) if self.answers else None
        if self.gate is not None:
            await self.gate.wait()
        answer = answer(turn) if callable(answer) else answer
        return nunchi.Say(answer) if isinstance(answer, str) else answer


@define
class Scene:
    discord: object
    runtime: object
    script: Script
    records: list

    async def outcomes(self, count):
        await self.discord.wait_for(lambda: len(self.records) >= count)
        return [record.outcome for record in self.records]

    async def wake_for(self, message):
        """The wake of the turn that `message` triggered, once that turn has ended."""

        def found():
            ended = {record.request_id for record in self.records}
            wakes = (turn.wake for turn in self.script.turns if turn.wake.request_id in ended)
            return next((w for w in wakes if w.trigger_event_id == message.event_id), None)

        return await self.discord.wait_for(found)

    async def look(self, channel=None):
        """What the agent sees after all that has been said so far, without the probe itself."""
        probe = self.discord.say("probe", channel=channel)
        wake = await self.wake_for(probe)
        return {event.id: event for event in wake.events if event.id != probe.event_id}, wake


def agent_with(script, id="vigil", **options):
    return nunchi.Agent(id=id, participant=script, **{"manners": None, **options})


@asynccontextmanager
async def seated(discord, state, *answers, rooms=None, agent=None, transport=None, **seat):
    script, records = Script(list(answers)), []
    rooms = discord.channel.id if rooms is None else rooms
    seat = Seat(agent_with(script, **(agent or {})), rooms, **seat)
    options = {"pacing": quick(), **(transport or {})}
    async with nunchi.open_runtime(state, on_turn=records.append) as runtime:
        await runtime.attach(DiscordTransport(discord.account(), seat, **options))
        yield Scene(discord, runtime, script, records)


@asynccontextmanager
async def scene_in(state, *answers, **options):
    async with open_discord() as discord, seated(discord, state, *answers, **options) as scene:
        yield scene
