import json
from html.parser import HTMLParser

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.cli.replay.seating import choose_messages
from nunchi_actors.contract import dump
from nunchi_actors.evaluation.logs import read_log
from nunchi_actors.evaluation.replay import report
from nunchi_actors.evaluation.replay.judging import ReplayJudge, replay
from nunchi_actors.evaluation.replay.moments import (
    Viewer,
    count_moments,
    moments,
    regulars,
    seat_named,
)
from nunchi_actors.evaluation.replay.report import Tally
from nunchi_actors.models.local import LocalGate
from nunchi_actors.transports.lines import parse_line
from tests.gate.rooms import BUSY
from tests.support.command import Cli
from tests.support.model_server import INPUT_TOKENS, ModelServer

from .samples import FILES

TALK = [*BUSY, "zoe: why is it down?", "vigil: zoe, disk is full", "zoe: oh", *BUSY, "tom: vigil!"]
ROWS = [
    {"id": f"m{number}", "author": line.partition(": ")[0], "text": line.partition(": ")[2]}
    for number, line in enumerate(TALK, 1)
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


async def run(path, attention, policy=None, name="vigil", **options):
    log, verdicts = read_log(path), []
    seat, judge = seat_named(log, name), ReplayJudge(attention, policy or nunchi.AttentionPolicy())
    await replay(moments(log, [seat]), {seat: judge}, verdicts.append, **options)
    return verdicts


async def test_a_replay_and_a_live_room_agree(tmp_path):
    replayed = await run(write(tmp_path / "log", ROWS), LocalGate())
    turns = []

    async def nothing(_):
        return None

    agent = nunchi.Agent(id="vigil", attention=LocalGate(), participant=nothing, manners=None)
    async with nunchi.open_runtime(tmp_path / "state", on_turn=turns.append) as runtime:
        room = await runtime.join(agent, room="main", send=nothing)
        for row in ROWS:
            await room.observe(
                nunchi.Message(id=row["id"], author_id=row["author"], text=row["text"])
            )
            await room.wait_idle()
    live = [(turn.trigger_event_id, turn.disposition, turn.reasons) for turn in turns]
    assert [(v.moment.message.id, v.disposition, v.reasons) for v in replayed] == live
    assert {turn.disposition for turn in turns} == {"SUPPRESS", "DEFER", "WAKE"}


def test_labels_and_later_messages_never_reach_attention(tmp_path):
    def requests(rows):
        log = read_log(write(tmp_path / "log", rows))
        return [moment.request for moment in moments(log, [seat_named(log, "vigil")])]

    labelled = [
        row | {"annotated": True, "parents": ["m1"], "replied_by": ["vigil"]} for row in ROWS
    ]
    assert requests(labelled) == requests(ROWS)
    assert requests(ROWS[:10]) == requests(ROWS)[:10]


def test_rooms_edits_and_deletes_act_as_in_a_live_room(tmp_path):
    rows = [
        {"room": "a", "id": "1", "author": "zoe", "text": "old", "timestamp": "2026-01-01T10:00Z"},
        {"room": "b", "id": "1", "author": "zoe", "text": "elsewhere"},
        {"room": "a", "id": "2", "author": "zoe", "text": "gone"},
        {"room": "a", "control": "edit", "id": "1", "author": "zoe", "text": "new"},
        {"room": "a", "control": "delete", "id": "2"},
        {"room": "a", "id": "3", "author": "tom", "text": "last", "timestamp": "2026-01-01T10:01Z"},
    ]
    log = read_log(write(tmp_path / "log", rows))
    walked = list(moments(log, [seat_named(log, "vigil")], lambda _: Viewer(has_facts=True)))
    assert [(m.room, m.message.id) for m in walked] == [
        ("a", "1"),
        ("b", "1"),
        ("a", "2"),
        ("a", "3"),
    ]
    last = walked[-1].request
    assert [event.text for event in last.events] == ["new", "last"]
    assert last.facts["pace"]["messages_in_last_5_minutes"] == 2 and walked[1].request.facts == {}
    nunchi.contract.load("attention-request", dump(last))


def change(control, id, text="", *mentions):
    row = {"id": id, "author": "zoe", "text": text, "mentions": mentions}
    return row | ({"control": control} if control else {"timestamp": f"2026-01-01T10:0{id}:00Z"})


EDITS = [
    change(None, "1", "anyone?"),
    change("edit", "1", "sam?", "sam"),
    change("edit", "1", "vigil?", "vigil"),  # This is the first to mention the agent.
    change("edit", "1", "nobody"),
    change("edit", "1", "vigil, again?", "vigil"),
    change(None, "2", "vigil!", "vigil"),
    change("edit", "2", "vigil!!", "vigil"),
    change("edit", "0", "from before the log began", "vigil"),
    change("delete", "1"),
    change(None, "3", "soon gone"),
    change("delete", "3"),
    change("edit", "3", "too late", "vigil"),
    change("edit", "2", "never mind"),
    change("edit", "2", "vigil, after all", "vigil"),
    change(None, "4", "bye"),
]


async def test_edits_are_judged_exactly_when_a_live_room_judges_them(tmp_path):
    seen = []

    async def attention(request):
        seen.append((request.trigger_event_id, request.events))
        return nunchi.Judgment(disposition="WAKE")

    async def nothing(_):
        return None

    await run(write(tmp_path / "log", EDITS), attention)
    replayed, seen = seen, []
    agent = nunchi.Agent(id="vigil", attention=attention, participant=nothing, manners=None)
    async with nunchi.open_runtime(tmp_path / "state") as runtime:
        room = await runtime.join(agent, room="main", send=nothing)
        for row in EDITS:
            line = parse_line(json.dumps(row), str)
            if row.get("control") == "delete":
                await room.delete(line.event_id)
            else:
                await (room.edit if "control" in row else room.observe)(line.event)
            await room.wait_idle()
    triggers = ["1", "1:edited", "2", "0:edited", "3", "2:edited", "4"]
    assert [trigger for trigger, _ in replayed] == triggers
    assert replayed == seen


def test_the_command_shows_a_judged_edit_and_what_it_left_out(tmp_path):
    write(tmp_path / "log", [*EDITS[:3], {"control": "stop"}])
    arguments = ("--as", "vigil", "--last", 1, "--html", "page.html")
    shown = Cli(tmp_path).run("replay", "log", *arguments).stdout
    assert "1:edited <zoe> vigil?" in shown and "vigil: 1 judged" in shown
    assert "1 message in 1 room; left out: stop (1)" in shown
    page = (tmp_path / "page.html").read_text()
    assert "vigil?" in page and "sam?" not in page


def test_the_last_messages_are_the_latest_of_all_rooms(tmp_path):
    rows = [
        {"room": room, "id": f"{room}{day}", "author": "tom", "text": "hi"}
        | {"timestamp": f"2026-01-0{day}T10:00Z"}
        for room, day in [("a", 1), ("a", 4), ("z", 2), ("z", 3)]
    ]
    log = read_log(write(tmp_path / "log", rows))
    walked = moments(log, [seat_named(log, "vigil")], is_wanted=choose_messages(log, None, 2))
    assert [moment.message.id for moment in walked] == ["a4", "z3"]


async def test_recall_counts_the_regulars_labelled_decisions(tmp_path):
    rows = [{"author": "zoe", "text": "unlabelled", "annotated": False, "replied_by": []}]
    for number in range(5):
        asked = "ann: ping" if number < 2 else "ping"
        rows += [
            {"author": "zoe", "text": asked, "annotated": True, "replied_by": ["ann"]},
            {
                "author": "ann",
                "text": "pong",
                "annotated": True,
                "replied_by": [],
                "parents": ["x"],
            },
            {"author": "tom", "text": "noise", "annotated": True, "replied_by": []},
        ]
    log, tally = read_log(write(tmp_path / "log", rows)), Tally("all", "off")
    (seat,) = regulars(log)
    await replay(moments(log, [seat]), {seat: ReplayJudge(None)}, tally.add)
    assert count_moments(log, [seat], lambda *_: True) == tally.judged == 10
    assert [row[1:3] for row in tally.table()[1:]] == [
        ["100.0%", "100.0%"],
        ["20.0%", "40.0%"],
        ["100.0%", "100.0%"],
    ]


@pytest.mark.parametrize(("action", "failed"), [("WAKE", "ERROR_FALLBACK"), ("NO_WAKE", "ERROR")])
async def test_answers_are_routed_and_kept_in_order(tmp_path, autojump_clock, action, failed):
    async def attention(request):
        number = int(request.trigger_event_id[1:])
        await trio.sleep(99 if number == 3 else 9 - number)
        if number == 4:
            raise RuntimeError("down")
        return nunchi.Judgment(disposition="SUPPRESS", confidence={1: 0.9, 2: 0.56}.get(number))

    policy = nunchi.AttentionPolicy(error_action=action)
    verdicts = await run(write(tmp_path / "log", ROWS[:5]), attention, policy, jobs=4)
    assert [v.disposition for v in verdicts] == ["SUPPRESS", "DEFER", failed, failed, failed]
    assert [v.error[:7] for v in verdicts[2:]] == ["timeout", "failure", "malform"]


async def test_a_back_end_that_only_fails_ends_the_replay(tmp_path):
    asked = []

    async def attention(request):
        asked.append(request)
        raise nunchi.BackendError("refused", "no credit")

    with pytest.raises(nunchi.NunchiError, match=r"10 times in a row.*no credit"):
        await run(write(tmp_path / "log", ROWS), attention)
    assert len(asked) == 10


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


async def test_in_the_timeline_text_stays_text(tmp_path, monkeypatch):
    evil = '"><script src=//x></script><img onerror=x>'
    rows = [
        {"room": evil, "id": f"{n}{evil}", "author": evil, "text": evil + "\u202e"} for n in "123"
    ]

    async def attention(request):
        return nunchi.Judgment(disposition="WAKE", reasons=[evil])

    verdicts = await run(write(tmp_path / "log", rows), attention, name=evil + "x")
    monkeypatch.setattr(report, "MAX_MESSAGES", 2)
    shown = report.Timeline(read_log(tmp_path / "log"), [verdicts[0].moment.seat], evil)
    tally = Tally(evil, evil)
    for verdict in verdicts:
        shown.add(verdict)
        tally.add(verdict)
    page = Page(shown.page([tally]))
    assert not {"script", "img", "link"} & set(page.tags) and page.tags.count("strong") == 2
    assert all(value.startswith("#") for key, value in page.attributes if key in ("href", "src"))
    assert evil + "\\u202e" in page.text and "ends after 2 messages" in page.text


def test_the_command_judges_every_other_message_for_each_name(tmp_path):
    cli = Cli(tmp_path)
    (tmp_path / "log").write_text(FILES["discord"], encoding="utf-8")
    arguments = ["--as", "Vigil", "--as", "zoe", "--attention", "local", "--html", "out/t.html"]
    done = cli.run("replay", "log", *arguments, "--json")
    assert [
        (row["agent"], row["room"], row["event_id"], row["disposition"]) for row in done.rows
    ] == [
        ("Vigil", "5", "1", "DEFER"),
        ("zoe", "5", "2", "WAKE"),
        ("Vigil", "5", "3", "WAKE"),
    ]
    assert "mention only" in done.stderr and "merci" in (tmp_path / "out/t.html").read_text("utf-8")
    assert not list(cli.home.iterdir()), "it keeps no state"
    assert "log.json: No such file" in cli.run("replay", "log.json", "--as", "a", expect=1).stderr
    assert "overwrite the log" in cli.run("replay", "log", "--html", "log", expect=2).stderr


def test_the_command_uses_the_configured_agent_and_its_model(tmp_path):
    cli = Cli(tmp_path)
    write(
        tmp_path / "log",
        [*ROWS[:18], {"id": "q", "author": "zoe", "text": "\x1b[2Jhow do I log in?"}],
    )
    with ModelServer({"disposition": "WAKE", "reasons": ["mine"]}) as server:
        cli.configure(f"""
            [[agents]]
            id = "vigil"
            instructions = "Mind the logins."
            attention = {{ kind = "openai", model = "m", base_url = "{server.openai_url}" }}
            participant = {{ kind = "openai", model = "m", api_key_env = "NOT_SET" }}
        """)
        done = cli.run("replay", "log", "--last", "5", "--threshold", "default")
    (request,) = server.requests
    assert "Mind the logins." in json.dumps(request.body)
    assert "WAKE  q <zoe> \\x1b[2Jhow do I log in? (mine)" in done.stdout
    assert "vigil: 5 judged" in done.stdout and f"{INPUT_TOKENS} input" in done.stdout


def test_the_summary_says_when_a_name_is_not_in_the_log(tmp_path):
    """The first note has scrolled away by then, and is in neither a saved summary nor the page."""
    (tmp_path / "log").write_text("[12:00] <alice> hi\n[12:01] <bob> alice: hello\n")
    arguments = ("--as", "alcie", "--as", "bob", "--html", "page.html")
    done = Cli(tmp_path).run("replay", "log", *arguments)
    for text in (done.stderr, done.stdout, (tmp_path / "page.html").read_text()):
        assert text.count("wrote nothing") == 1
        assert "alcie wrote nothing" in text and "Did you mean --as alice?" in text


def test_a_listening_mode_shows_its_wakes_misses_and_tokens(tmp_path):
    lines = [
        {"id": "1", "author": "zoe", "text": "is the café open?"},
        {"id": "2", "author": "Vigil", "text": "until six", "reply_to": "1"},
        {"id": "3", "author": "zoe", "text": "and tomorrow?"},
        {"id": "4", "author": "sam", "text": "Vigil, hello"},
    ]
    (tmp_path / "log").write_text("\n".join(map(json.dumps, lines)))

    def run(*options, expect=0):
        return Cli(tmp_path).run("replay", "log", "--as", "Vigil", *options, expect=expect)

    rows = run("--listen", "addressed", "--json").rows
    assert [row["disposition"] for row in rows] == ["NOT_LISTENING", "NOT_LISTENING", "WAKE"]
    assert [row["wake_tokens"] > 0 for row in rows] == [False, False, True]
    shown = run("--listen", "conversations").stdout
    assert "MISS  1 <zoe> is the café open? (not part of a conversation" in shown
    assert "Wakes: 2; answered in the log but slept through: 1" in shown
    assert "DEFER means that attention was unsure" in shown
    assert "addressed, conversations or all" in run("--listen", "some", expect=2).stderr


def test_a_threshold_is_refused_where_it_would_do_nothing(tmp_path):
    (tmp_path / "log").write_text("[12:00] <alice> hi\n")
    done = Cli(tmp_path).run("replay", "log", "--strict", "--threshold", "thrifty", expect=2)
    assert "the strict gate has no threshold" in done.stderr
