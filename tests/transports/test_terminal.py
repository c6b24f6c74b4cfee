"""The terminal knows who is in the room, and shows that an agent is thinking."""

import os
import pty
import select
import threading

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.transports.terminal import THINKING_DELAY_SECONDS, TerminalTransport, above_input
from tests.support.command import Cli
from tests.support.model_server import ModelServer
from tests.transports.test_line_rooms import Table


async def last_wake(directory, *lines):
    table = Table()
    async with table.running(directory, TerminalTransport, [table.agent("vigil")], user="alex"):
        table.write(*lines)
    return table.wakes["vigil"][-1]


@pytest.mark.parametrize("before", [0, 5, 60])
async def test_the_user_is_a_member_before_speaking_and_after_a_long_silence(tmp_path, before):
    wake = await last_wake(tmp_path, *["priya: chatter"] * before, "sam: hey alex, lunch?")
    assert wake.actors["alex"] == nunchi.Actor(display_name="alex", kind="human")
    assert [event.type for event in wake.events].count("membership") == 1


async def test_people_are_mentioned_like_agents(tmp_path):
    mentions = {
        "sam: Alex: lunch?": ("sam", ("alex",)),
        "priya: ask @alex or @Sam, @vigil": ("priya", ("vigil", "alex", "sam")),
        "sam, yes": ("alex", ("sam",)),
        "ALEX: I am @alex": ("alex", ()),
        "Sam: mail me@alex or @alexandra": ("sam", ()),
    }
    wake = await last_wake(tmp_path, *mentions)
    assert [(e.author_id, e.mentioned_actor_ids) for e in wake.events] == [*mentions.values()]
    assert {wake.actors[name].kind for name in ("alex", "sam", "priya")} == {"human"}


async def test_a_pipe_gets_no_sign(tmp_path):
    async def slowly(turn):
        await trio.sleep(2 * THINKING_DELAY_SECONDS)
        return nunchi.Say("hello")

    table, agent = Table(), nunchi.Agent(id="vigil", participant=slowly, manners=None)
    async with table.running(tmp_path, TerminalTransport, [agent]):
        table.write("hi")
        assert await table.read_line() == "vigil: hello"


def emulated(columns, rows):
    pyte = pytest.importorskip("pyte")
    screen = pyte.Screen(columns, rows)
    return pyte.ByteStream(screen).feed, lambda: "\n".join(map(str.rstrip, screen.display)).rstrip()


@pytest.mark.parametrize("earlier", [0, 20])
def test_a_line_goes_above_the_input_also_at_the_bottom_of_the_screen(earlier):
    feed, shown = emulated(10, 5)
    feed(b"old\r\n" * earlier + b"half" + above_input("two rows of text", 2).encode() + b" more")
    assert shown().endswith("two rows o\nf text\nhalf more")


def test_the_sign_spares_what_is_being_typed_and_the_log(tmp_path):
    def answer(request):
        composed.wait(120)
        return {"kind": "silence"}

    def sees(text):
        while select.select([keyboard], [], [], 0)[0]:
            feed(os.read(keyboard, 4096))
        return text in shown()

    (feed, shown), composed = emulated(200, 6), threading.Event()
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with ModelServer(answer) as server:
        options = ["--model", "openai:small", "--base-url", server.openai_url]
        with Cli(tmp_path, TERM="xterm").start("run", *options, **streams) as process:
            process.wait_for(lambda: sees("Ctrl-D"))
            os.write(keyboard, b"@nunchi hi\nhalf a")
            process.wait_for(lambda: sees("is thinking"))
            os.write(keyboard, b" line")
            process.wait_for(lambda: sees(" line"))
            assert shown().endswith("@nunchi hi\n* Nunchi is thinking\nhalf a line")
            composed.set()
            process.wait_for(lambda: sees("stays quiet"))
            assert shown().endswith("Nunchi stays quiet: it looked, and chose silence\nhalf a line")
            assert "\n* Nunchi is thinking\n" in shown()
    os.close(keyboard)
    os.close(terminal)
