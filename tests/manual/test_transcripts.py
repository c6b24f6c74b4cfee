"""What the manual shows a program printing is what it prints, but for ids and times."""

import json
import os
import re
import select
from itertools import takewhile

import pyte
import pytest
import trio

from nunchi_actors import Say, open_reader
from nunchi_actors.testing import ScriptedTransport, Violation, scripted_agent, sweep
from tests.manual.pages import examples, find
from tests.manual.shell import agent_on
from tests.support.command import Cli, wait_until
from tests.support.model_server import ModelServer

LINE_IN = r'^{"room".*"author"'
pytestmark = pytest.mark.xdist_group("transcripts")


def shape(text):
    """Without padding, and without what differs from run to run."""
    varying = (
        r"\b[0-9a-f]{16}\b",  # A request's id.
        r"(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d",
        r"[\d,.]+ m?s\b",
        r"(?<=127.0.0.1:)\d+",
        r"(?<=#token=)\S+",
        r"^\d+ [\d.]+s|(?<=step=)\d+|(?<=seed=)\d+",  # In a sweep's trace.
    )
    return re.sub("|".join(varying), "…", re.sub(r"(?m)^ +| +(?= )", "", text), flags=re.M)


def assert_shown(example, printed):
    """Each line of the example is a line of what was printed, in the same order."""
    lines = iter(shape(printed).splitlines())
    for line in shape(example.text).splitlines():
        assert line == "..." or line.startswith("$ ") or line in lines, f"{line}\n\n{printed}"


@pytest.fixture(scope="module")
def conversation(tmp_path_factory):
    """The one that docs/commands.md follows. It ends with that page's line of input."""
    cli = Cli(tmp_path_factory.mktemp("conversation"))
    [question] = find("json", LINE_IN)
    notices = [
        {"room": "builds", "id": f"{n}", "author": "ci", "text": "red"} for n in (38, 39, 40)
    ]

    def all_have_come():
        with open_reader(cli.directory / "state") as journal:
            return len(list(journal.events())) > len(notices)

    def scout(request):
        if not request.is_attention:
            return {"kind": "message", "text": "A flaky test."}
        if request.data["request"]["trigger_event_id"] != "38":
            return {"disposition": "WAKE", "reasons": ["ada asks about the build"]}
        wait_until(all_have_come)  # So that the rest are judged together.
        return {"disposition": "SUPPRESS", "confidence": 1, "reasons": ["a build notice"]}

    with ModelServer(scout) as model:
        judge = f'{{ kind = "openai", model = "small", base_url = "{model.openai_url}" }}'
        agent = agent_on(model, "scout", f"attention = {judge}", 'transport.kind = "stdio"')
        cli.configure(f'state_directory = "state"\n{agent}')
        with cli.start("run") as process:
            process.send(notices[0])
            process.wait_for(lambda: model.requests)
            process.send(*notices[1:], question.text.strip())
            return cli, process.finish()


@examples("json", LINE_IN)
def test_a_line_of_input_is_answered(example, conversation):
    _, done = conversation
    assert [row["origin_event_id"] for row in done.rows] == [json.loads(example.text)["id"]]


@examples("json", r'^{"room".*"agent"')
def test_a_line_of_output(example, conversation):
    _, done = conversation
    assert [json.loads(shape(example.text))] == [json.loads(shape(done.stdout))]


@examples("text", r"\A\d\d:\d\d:\d\d ")
def test_the_log(example, conversation):
    _, done = conversation
    assert_shown(example, done.stderr)


@examples("text", r"\A\$ nunchi-trio (why|turns|receipts|verify)\b")
def test_a_command_on_the_journal(example, conversation):
    cli, _ = conversation
    assert_shown(example, cli.run(*example.text.splitlines()[0].split()[2:]).stdout)


@examples("text", "stays quiet: ", where=lambda example: example.place.startswith("README"))
def test_a_first_run(example, tmp_path):
    """The small model's own words are scripted. The decisions and the screen are real."""
    sign = "* Nunchi is thinking"  # It is left out, since a quick answer gets none.
    shown = [line for line in shape(example.text).splitlines() if line != sign]
    [answer] = [line.removeprefix("Nunchi: ") for line in shown if line.startswith("Nunchi: ")]
    keyboard, terminal = os.openpty()
    stream = pyte.ByteStream(screen := pyte.Screen(200, 50))

    def lines():
        while select.select([keyboard], [], [], 0)[0]:
            stream.feed(os.read(keyboard, 4096))
        return shape("\n".join(map(str.rstrip, screen.display))).partition("ready. ")[2].split("\n")

    def printed():
        return [line for line in lines()[1:] if line not in ("", sign)]

    with ModelServer({"kind": "message", "text": answer}) as model:
        cli = Cli(tmp_path, USER="alex", TERM="xterm")
        cli.configure(agent_on(model, "Nunchi", 'attention = { kind = "local", strict = true }'))
        with cli.start("run", stdin=terminal, stdout=terminal, stderr=terminal) as process:
            process.wait_for(lambda: lines()[0])
            for count, line in enumerate(shown, 1):
                if not line.startswith(("…", "Nunchi: ")):
                    os.write(keyboard, f"{line}\n".encode())
                process.wait_for(lambda count=count: len(printed()) >= count)
                assert printed()[:count] == shown[:count]
    os.close(keyboard)
    os.close(terminal)


@examples("text", "#token=")
def test_the_consoles_links(example, tmp_path):
    screen, terminal = os.openpty()  # Tokens are for a terminal, not for a log that is kept.
    with ModelServer({"kind": "silence"}) as model, open(screen) as lines:
        cli = Cli(tmp_path, NO_COLOR="1")
        cli.configure(agent_on(model))
        with cli.start("run", "--web", "--web-port", 0, stderr=terminal):
            os.close(terminal)
            log = "".join(takewhile(lambda line: "ready" not in line, lines))
    assert_shown(example, re.sub(r"(?m)^[\d:]+ ", "", log))


@examples("text", r"^replay\(")
def test_a_violation(example):
    async def one_question(world):
        slot = trio.Semaphore(1)

        async def speak(turn):
            await slot.acquire()
            await trio.lowlevel.checkpoint()
            slot.release()
            return Say("hello")

        await world.runtime.attach(chat := ScriptedTransport(scripted_agent(speak)))
        await chat.say("ops", "m1")

    with pytest.raises(Violation) as raised:
        sweep(one_question, faults=["cancel"])
    assert_shown(example, str(raised.value))
