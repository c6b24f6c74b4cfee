"""The transport checks pass for sound transports, and name what is wrong with the others."""

import json
import os
from contextlib import asynccontextmanager, nullcontext, suppress

import pytest
import trio
from attrs import evolve

from nunchi_actors import Delivery, Message
from nunchi_actors.testing import Platform, ScriptedTransport, check_transport
from nunchi_actors.transports.lines import Seat
from nunchi_actors.transports.stdio import StdioTransport

from .sizes import IS_FULL

EVERY = 5 if IS_FULL else 60


class Scripted(Platform):
    def __init__(self, kind=ScriptedTransport):
        self.kind = kind
        self.said = 0

    def transport(self, agent):
        self.chat = self.kind(agent, echoes=True)
        return self.chat

    async def say(self, text):
        self.said += 1
        await self.chat.say("ops", f"m{self.said}", text)

    def posts(self):
        return [post.action.text for post in self.chat.posts]

    def refuse_next_post(self):
        self.chat.answers.append("refuse")

    def lose_next_acknowledgement(self):
        self.chat.answers.append("lose-acknowledgement")


class Pipes(Platform):
    def __init__(self):
        self.source, self.keyboard = os.pipe()
        self.screen, self.sink = os.pipe()
        os.set_blocking(self.screen, False)
        self.output = b""

    def transport(self, agent):
        return StdioTransport([Seat(agent)], source=self.source, sink=self.sink)

    async def say(self, text):
        os.write(self.keyboard, json.dumps({"author": "zoe", "text": text}).encode() + b"\n")

    def posts(self):
        with suppress(BlockingIOError):
            self.output += os.read(self.screen, 65536)
        return [json.loads(line)["text"] for line in self.output.splitlines()]


@asynccontextmanager
async def open_pipes():
    pipes = Pipes()
    try:
        yield pipes
    finally:
        for descriptor in (pipes.source, pipes.keyboard, pipes.screen, pipes.sink):
            os.close(descriptor)


def test_the_scripted_transport_conforms():
    assert check_transport(lambda: nullcontext(Scripted()), every=EVERY) == []


def test_stdio_conforms():
    skipped = check_transport(open_pipes, every=EVERY)
    assert skipped == ["reports_a_refusal", "doubts_a_lost_acknowledgement"]


class AlwaysSent(ScriptedTransport):
    async def send(self, effect):
        return evolve(await super().send(effect), status="sent")


class NeverDoubts(ScriptedTransport):
    async def send(self, effect):
        delivery = await super().send(effect)
        return Delivery(status="failed") if delivery.status == "unknown" else delivery


class Retries(ScriptedTransport):
    async def send(self, effect):
        with trio.move_on_after(5):
            return await super().send(effect)
        return await super().send(effect)


class IgnoresTheDeadline(ScriptedTransport):
    async def send(self, effect):
        return await super().send(evolve(effect, deadline=effect.deadline + 60))


class EchoesAsAStranger(ScriptedTransport):
    async def send(self, effect):
        if len(self.posts) < 2:
            echo = Message(id=f"echo{effect.id}", author_id="bot-7", text=effect.action.text)
            await self.say("ops", echo)
        return await super().send(effect)


class LosesUnicode(ScriptedTransport):
    async def say(self, room_id, event, text):
        await super().say(room_id, event, text.encode("ascii", "replace").decode())


class HasATaskForEachMessage(ScriptedTransport):
    async def run(self, venue, *, task_status):
        async with trio.open_nursery() as self.nursery:
            await super().run(venue, task_status=task_status)

    async def say(self, room_id, event, text):
        self.nursery.start_soon(self.look_up_and_say, room_id, event, text)

    async def look_up_and_say(self, room_id, event, text):
        await trio.sleep(1 if event == "m1" else 0)  # Its author is not yet in the cache.
        await super().say(room_id, event, text)


class RunsOnlyOnce(ScriptedTransport):
    async def run(self, venue, *, task_status):
        assert not self.posts
        await super().run(venue, task_status=task_status)


@pytest.mark.parametrize(
    ("kind", "check", "complaint"),
    [
        (AlwaysSent, "reports_a_refusal", "a refused post ended as sent"),
        (NeverDoubts, "doubts_a_lost_acknowledgement", "is failed, with 1 posts"),
        (Retries, "doubts_a_lost_acknowledgement", "with 2 posts"),
        (IgnoresTheDeadline, "starts_nothing_after_the_deadline", "attempted after"),
        (EchoesAsAStranger, "posts_once", "own post started a turn"),
        (LosesUnicode, "delivers_messages", "the agent heard"),
        (HasATaskForEachMessage, "delivers_messages", "the agent heard"),
        (RunsOnlyOnce, "restarts", "keeps failing"),
    ],
)
def test_a_broken_transport_is_caught(kind, check, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_transport(lambda: nullcontext(Scripted(kind)), checks=[check])
