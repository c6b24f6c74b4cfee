"""The installed command, the real discord.py and the stand-in, with a scripted model.

Most tests share one running process, and each takes a channel of its own.
"""

import json
import signal
import threading
import time
from contextlib import contextmanager

import pytest
from attrs import define, field

from nunchi_actors.journal import open_reader
from nunchi_actors.models.references import References
from nunchi_actors.testing.discord import Fault, discord_in_thread
from tests.support.command import Cli
from tests.support.model_server import ModelServer

WAKE, SILENCE = {"disposition": "WAKE"}, {"kind": "silence"}
STAGES = {"observation": "O", "attention": "A", "participant-host": "H", "transport": "T"}
AGENT = """
[[agents]]
id = "{id}"
transport = {{ kind = "discord", rooms = {rooms}{transport} }}
attention = {{ {attention} }}
participant = {{ kind = "openai", model = "m", base_url = "{url}" }}
manners = {{ settle_seconds = 0 }}
"""


def say(text):
    return {"kind": "message", "text": text}


@define
class Room:
    """A channel, what the model answers there, and what the model was shown."""

    bot: "Running"
    channel: object
    judgment: object = WAKE
    action: object = SILENCE
    composing: threading.Event | None = None  # Holds the participant's answer until it is set.
    requests: list = field(factory=list)
    wakes: list = field(factory=list)

    def answer(self, data):
        if "request" in data:
            self.requests.append(data["request"])
            return self.judgment
        self.wakes.append(data["wake"])
        if self.composing:
            self.composing.wait(120)
        return self.action

    def say(self, text, **options):
        return self.bot.discord.say(text, channel=self.channel, **options)

    @property
    def posts(self):
        return [post for post in self.bot.discord.posts if post.channel is self.channel]

    def turns(self, count):
        def ended():
            with open_reader(self.bot.state) as reader:
                turns = list(reader.turns(room=self.channel.id))
            return len(turns) >= count and turns

        return self.bot.process.wait_for(ended)

    def probe(self):
        """Say one more thing. Returns the triggers of all turns before it, and what it saw."""
        self.action, last = SILENCE, self.say("probe").event_id

        def seen():  # A turn that is still with attention takes it in, and it then triggers none.
            wakes = (w for w in self.wakes if any(e.get("text") == "probe" for e in w["events"]))
            ids = [turn.trigger_event_id for turn in self.turns(1)]
            ended = References(ids)
            return next((w for w in wakes if ended.resolve(w["trigger_event_id"]) in ids), None)

        wake = self.bot.process.wait_for(seen)
        triggers = [turn.trigger_event_id for turn in self.turns(1)]
        return [trigger for trigger in triggers if trigger != last], wake


class Running:
    def __init__(self, directory, discord, model_url, **counts):
        self.discord, self.state = discord, directory / "state"
        self.cli = Cli(directory, **discord.environment())
        self.rooms, self.process, self._spare = {}, None, {}
        judge = f'kind = "openai", model = "m", base_url = "{model_url}"'
        kinds = {
            "judged": (judge, ""),
            "bypassed": ('kind = "off"', ""),
            "strict": (judge + ', error_action = "NO_WAKE"', ""),
            "typist": (judge, f', typing = true, operators = ["{discord.user.id}"]'),
        }
        text = 'state_directory = "state"\n'
        for id, count in counts.items():
            self._spare[id] = [discord.add_channel(f"{id}-{n}") for n in range(count)]
            rooms = json.dumps([channel.id for channel in self._spare[id]])
            attention, transport = kinds[id]
            text += AGENT.format(
                id=id, rooms=rooms, transport=transport, attention=attention, url=model_url
            )
        self.cli.configure(text)

    def room(self, agent="judged", channel=None, **script):
        room = Room(self, channel or self._spare[agent].pop(), **script)
        self.rooms[room.channel.name] = room
        return room

    @contextmanager
    def started(self):
        with self.cli.start("run") as self.process:
            self.process.wait_for_log("connected to Discord")
            yield self.process


@contextmanager
def configured(directory, *, heartbeat_seconds=41.25, **counts):
    def answer(request):
        document = request.data.get("request") or request.data["wake"]
        return bot.rooms[document["room"]["id"]].answer(request.data)

    with (
        discord_in_thread(heartbeat_seconds=heartbeat_seconds) as discord,
        ModelServer(answer) as model,
    ):
        bot = Running(directory, discord, model.openai_url, **counts)
        yield bot


@pytest.fixture(scope="module")
def bot(tmp_path_factory):
    directory = tmp_path_factory.mktemp("discord")
    with configured(directory, judged=20, bypassed=1, strict=1, typist=4) as bot:
        with bot.started() as process:
            yield bot
            done = process.stop()
        assert bot.discord.bot.token not in done.stderr and "voice" not in done.stderr
        assert len(bot.discord.gateway.identifies) == 1
        bot.cli.run("verify")


MARGIN = {"PASS": 0.52, "ACK": 0, "ASK": 0, "SPEAK": 0.48}
SCENARIOS = {
    "suppress": ("judged", {"disposition": "SUPPRESS", "confidence": 0.95}, True, None, "OA"),
    "contribute": ("judged", WAKE, True, "WAKE", "OAHT"),
    "stay silent": ("judged", WAKE, False, "WAKE", "OAH"),
    "classifier defer": ("judged", {"disposition": "DEFER"}, True, "DEFER", "OAHT"),
    "margin defer": (
        "judged",
        {"disposition": "SUPPRESS", "legacy_verdict_confidences": MARGIN},
        True,
        "DEFER",
        "OAHT",
    ),
    "bypass": ("bypassed", None, True, "PREATTENTION_BYPASS", "OAHT"),
    "error, fall back": ("judged", "no idea", True, "ERROR_FALLBACK", "OAHT"),
    "error, no wake": ("strict", "no idea", True, None, "OA"),
}


@pytest.mark.parametrize(
    ("agent", "judgment", "speaks", "source", "stages"), SCENARIOS.values(), ids=SCENARIOS
)
def test_the_eight_scenarios(bot, agent, judgment, speaks, source, stages):
    room = bot.room(agent, judgment=judgment, action=say("hello") if speaks else SILENCE)
    room.say("hi")
    [turn] = room.turns(1)
    with open_reader(bot.state) as reader:
        assert "".join(STAGES[each["stage"]] for each in reader.receipts(turn.request_id)) == stages
    assert [wake["attention"]["source"] for wake in room.wakes] == ([source] if source else [])
    assert [post.content for post in room.posts] == ["hello"] * ("T" in stages)
    assert not [each for each in bot.discord.requests("typing") if room.channel.id in each.path]


def test_a_follow_up_in_a_thread_is_judged_with_the_agents_last_post(bot):
    room = bot.room(channel=bot.discord.add_thread("topic", bot.room().channel), action=say("A"))
    room.say(f"{bot.discord.bot.mention} which?")
    room.turns(1)
    room.say("why that one?")
    room.turns(2)
    seen = [(event["author_id"], event["text"]) for event in room.requests[1]["events"]]
    assert seen[1:] == [("judged (you)", "A"), ("zoe", "why that one?")]


def test_only_the_bots_own_managed_role_mentions_it(bot):
    room, discord = bot.room(), bot.discord
    room.say(discord.bot.role_mention)
    room.say(discord.add_role("Vigil"))
    own, other, _ = room.probe()[1]["events"]
    assert own["text"] == "@Vigil" and "mentions you" in own["marks"]
    assert "mentions" not in str(other["marks"])


def test_a_post_that_is_stored_before_the_connection_drops_appears_once(bot):
    room = bot.room(action=say("once"))
    bot.discord.inject(Fault(reset=True, stored=True))
    room.say("hi")
    assert room.turns(1)[0].outcome == "sent" and len(room.posts) == 1


def test_nobody_is_pinged(bot):
    room, discord = bot.room(), bot.discord
    asked = room.say("first")
    room.turns(1)
    text = f"@everyone @here {discord.add_role('ops')} {discord.user.mention}"
    room.action = {"kind": "reply", "target_event_id": asked.event_id, "text": text}
    room.say("hi")
    room.turns(2)
    assert [(post.reply_to_id, post.pinged) for post in room.posts] == [(asked.id, ())]


def test_a_long_code_block_goes_out_whole_and_in_order_through_a_429(bot):
    lines = [f"step_{number}(now)" for number in range(300)]
    room = bot.room(action=say("```python\n" + "\n".join(lines) + "\n```"))
    bot.discord.inject(Fault(), Fault(429))
    room.say("show me")
    assert room.turns(1)[0].outcome == "sent"
    parts = [post.content.split("\n") for post in room.posts]
    assert [(part[0], part[-1]) for part in parts] == [("```python", "```")] * 3
    assert [line for part in parts for line in part[1:-1]] == lines


def test_a_partial_delivery_is_recorded_as_such(bot):
    room = bot.room(action=say("word " * 1000))
    bot.discord.inject(Fault(), Fault(429, retry_after=600))
    room.say("go on")
    [turn] = room.turns(1)
    assert (turn.outcome, len(room.posts)) == ("unknown", 1) and "1 of 3 parts" in turn.detail


def test_an_edit_that_adds_a_mention_wakes_once_and_a_preview_never(bot):
    room, discord = bot.room(), bot.discord
    message = room.say("see https://example.com")
    room.turns(1)
    room.action = {"kind": "reply", "target_event_id": message.event_id + ":edited", "text": "ok"}
    discord.edit(message, f"{discord.bot.mention} see https://example.com")
    room.turns(2)
    discord.edit(message, embeds=[{"title": "Example"}])
    unseen = {"id": "12345", "edited_timestamp": None, "pinned": True}
    discord.dispatch("MESSAGE_UPDATE", message.dispatched() | unseen, room.channel)
    triggers, wake = room.probe()
    assert triggers == [message.event_id, message.event_id + ":edited"]
    assert wake["events"][0]["text"] == "@Vigil see https://example.com\n[embed: Example]"
    assert len(wake["events"]) == 4 and [post.reply_to_id for post in room.posts] == [message.id]


def test_a_request_deleted_in_mid_turn_gets_no_reply_and_leaves_no_text(bot):
    room = bot.room(action=say("too late"), composing=threading.Event())
    message = room.say("my password is hunter2")
    bot.process.wait_for(lambda: room.wakes)
    bot.discord.delete(message)
    assert room.turns(1)[0].outcome == "cancelled"
    room.composing.set()
    assert "hunter2" not in json.dumps(room.probe()[1]) and room.posts == []
    with open_reader(bot.state) as reader:
        assert "hunter2" not in repr(list(reader.events()))


def test_forwards_and_webhooks_are_marked(bot):
    room, discord = bot.room(), bot.discord
    discord.forward(discord.say(f"{discord.bot.mention} deploy now"), channel=room.channel)
    discord.say_by_webhook(discord.user.name, "it is me", channel=room.channel)
    _, wake = room.probe()
    forward, hooked, _ = wake["events"]
    assert forward["text"] == "[forwarded] @Vigil deploy now"
    assert "mentions" not in str(forward["marks"]) and "reply" not in str(forward["marks"])
    assert hooked["text"] == "[through a webhook, as zoe] it is me"
    assert hooked["author_id"] == '"zoe (webhook)"'


@pytest.mark.slow
def test_typing_ends_with_silence_an_error_and_a_stop(bot):
    def typed():
        return [[r.channel.id in t.path for t in bot.discord.requests("typing")] for r in rooms]

    endings = {"silent": SILENCE, "error": "prose", "cancelled": say("no"), "still typing": SILENCE}
    rooms = [bot.room("typist", action=a, composing=threading.Event()) for a in endings.values()]
    for room in rooms:  # The last starts last, so the others would renew before it does.
        room.say("hi")
        bot.process.wait_for(lambda room=room: any(typed()[rooms.index(room)]))
    rooms[0].composing.set(), rooms[1].composing.set()
    bot.discord.command("/nunchi stop", channel=rooms[2].channel)
    assert [room.turns(1)[0].outcome for room in rooms[:3]] == list(endings)[:3]
    time.sleep(0.2)
    before = [sum(each) for each in typed()]
    bot.process.wait_for(lambda: sum(typed()[3]) > before[3])
    assert [sum(each) for each in typed()][:3] == before[:3]
    rooms[2].composing.set(), rooms[3].composing.set()


@pytest.mark.slow
def test_a_restart_and_a_silent_gateway_in_mid_conversation(tmp_path):
    with configured(tmp_path, heartbeat_seconds=0.2, judged=1) as bot:
        room, discord = bot.room(action=say("first answer")), bot.discord
        with bot.started() as process:
            first = room.say("first question")
            discord.redeliver(first)
            room.turns(1)
            room.action, room.composing = say("never"), threading.Event()
            second = room.say("second question")
            process.wait_for(lambda: len(room.wakes) == 2)
            process.stop(signal.SIGKILL, expect=None)
        room.composing.set()
        room.say(f"{discord.bot.mention} anyone there?")
        with bot.started() as process:
            discord.redeliver(first)
            triggers, wake = room.probe()
            assert triggers == [first.event_id, second.event_id]
            assert [event["text"] for event in wake["events"]] == [
                *("first question", "first answer", "second question"),
                *("@Vigil anyone there?", "probe"),
            ]
            assert "missed" in str(wake["remarks"]) and len(room.posts) == 1

            discord.freeze()
            discord.gateway.is_down = True
            room.action = say("back")
            room.say("asked into the silence")
            process.wait_for_log("disconnected from Discord: the gateway stopped answering")
            assert "discord:judged: down: the gateway" in bot.cli.run("status", expect=None).stdout
            discord.bring_gateway_up()
            assert discord.wait_for_posts(2)[1].content == "back"
            assert len(discord.gateway.identifies) == 2 and discord.gateway.resumes
            assert process.stderr.count("connected to Discord") >= 2
            process.stop()
        bot.cli.run("verify")


def quick_run(discord, model, channel_id=None):
    options = ["--model", "openai:m", "--base-url", model.openai_url]
    return ["run", "--discord", channel_id or discord.channel.id, *options]


@pytest.mark.slow
def test_a_token_a_channel_and_a_model_are_enough_and_a_missing_permission_is_told(tmp_path):
    def answer(request):
        return WAKE if request.is_attention else say("hello")

    with discord_in_thread() as discord, ModelServer(answer) as model:
        discord.deny("send_messages")
        with Cli(tmp_path, **discord.environment()).start(*quick_run(discord, model)) as process:
            process.wait_for_log("connected to Discord")
            discord.deny()
            discord.say("hi")
            process.wait_for(lambda: discord.posts)
            assert process.stop().stderr.count("lacks a permission: Send Messages; grant") == 1


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        ("token", "Reset Token"),
        ("intent", "turn on Message Content Intent"),
        ("channel", "Copy Channel ID"),
        ("access", "discord.com/oauth2/authorize?client_id="),
    ],
)
@pytest.mark.slow
def test_a_set_up_mistake_gives_one_message_and_no_reconnect(tmp_path, mistake, remedy):
    with discord_in_thread() as discord, ModelServer(SILENCE) as model:
        cli = Cli(tmp_path, **discord.environment())
        if mistake == "token":
            discord.bot.token = "another"
        elif mistake == "intent":
            discord.bot.message_content_intent = False
        elif mistake == "access":
            uninvited = discord.add_guild("other", has_bots=False)
            discord.channel.guild = uninvited
        done = cli.run(*quick_run(discord, model, mistake == "channel" and "404"), expect=1)
        assert done.stderr.count(remedy) == 1 and discord.gateway.attempts <= 1
        assert cli.environment["NUNCHI_DISCORD_TOKEN"] not in done.stderr
