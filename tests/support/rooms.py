"""One agent in one room through the public API, with back ends that a test can steer."""

from contextlib import asynccontextmanager

import trio

import nunchi_actors as nunchi


class Scene:
    """`judge`, `speak` and `send` may be replaced, or held by clearing their gate."""

    def __init__(self):
        self.requests, self.turns, self.sent, self.records = [], [], [], []
        self.judgment = nunchi.Judgment(disposition="WAKE")
        self.action = nunchi.Say(text="hello")
        self._holds = {}
        self.runtime = self.room = self.agent = None

    @property
    def outcomes(self):
        return [record.outcome for record in self.records]

    def hold(self, stage):
        """Stop the next call of a back end at its start. Returns (reached, release)."""
        self._holds[stage] = trio.Event(), trio.Event()
        return self._holds[stage]

    async def pass_gate(self, stage):
        if events := self._holds.pop(stage, None):
            events[0].set()
            await events[1].wait()

    async def judge(self, request):
        self.requests.append(request)
        await self.pass_gate("judge")
        return await _answer(self.judgment, request)

    async def speak(self, turn):
        self.turns.append(turn)
        await self.pass_gate("speak")
        return await _answer(self.action, turn)

    async def send(self, action):
        self.sent.append(action)
        await self.pass_gate("send")
        return nunchi.Delivery(status="sent")

    async def say(self, id, text="hi", author="zoe", *, actors=None, **fields):
        message = nunchi.Message(id=id, author_id=author, text=text, **fields)
        await self.room.observe(message, actors=actors)

    async def turn(self, id, *args, **fields):
        await self.say(id, *args, **fields)
        await self.room.wait_idle()

    @asynccontextmanager
    async def open(self, directory, *, send=None, retention_days=30, **settings):
        settings = {"attention": self.judge, "participant": self.speak, "manners": None} | settings
        self.agent = nunchi.Agent(id="vigil", instructions="Be brief.", **settings)
        async with nunchi.open_runtime(
            directory, on_turn=self.records.append, retention_days=retention_days
        ) as self.runtime:
            self.room = await self.runtime.join(self.agent, room="ops", send=send or self.send)
            yield self
        with nunchi.open_reader(directory) as reader:
            assert reader.verify().problems == ()


async def _answer(script, argument):
    if isinstance(script, Exception):
        raise script
    return await script(argument) if callable(script) else script


def stages(directory):
    """The receipts of each turn, as a string such as "OAHT"."""
    letters = {"observation": "O", "attention": "A", "participant-host": "H", "transport": "T"}
    with nunchi.open_reader(directory) as reader:
        return [
            "".join(letters[receipt["stage"]] for receipt in reader.receipts(turn.request_id))
            for turn in reader.turns()
        ]


def ids(snapshot):
    return [event.id for event in snapshot.events]
