import gzip
import json
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nunchi_actors.contract import seconds_of
from nunchi_actors.evaluation.logs import LogError, read_log
from nunchi_actors.evaluation.replay.moments import seat_named
from tests.support.needs import shared

from .samples import DISCORD, FILES, LINES, SLACK, TELEGRAM, TEXTS, discord_message

SAVINGS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path = tmp_path / "export.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(path, **options)

    return read


def messages(log):
    return [message for _, message in log.messages()]


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return path


def assert_is_the_conversation(log):
    question, answer, thanks = messages(log)
    assert [question.text, answer.text, thanks.text] == TEXTS
    assert seat_named(log, "vigil").identity.actor_id == answer.author_id != thanks.author_id
    assert log.omissions.problems == []
    if log.platform != "irc":
        links = [message.reply_to_event_id for message in messages(log)]
        assert links == [None, question.id, answer.id]
        assert log.labels.answered_by[log.records[0].room, question.id] == {answer.author_id}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("kind", FILES)
def test_each_format_is_told_by_its_content_however_it_was_saved(read, kind, saving):
    assert_is_the_conversation(read(SAVINGS[saving](FILES[kind])))


def test_other_wrappings(read, tmp_path):
    assert_is_the_conversation(read([json.loads(line) for line in LINES.splitlines()]))
    for kind in ("lines", "discord"):
        assert_is_the_conversation(read(f"```json\n// saved today\n{FILES[kind]}\n```\n"))
    assert_is_the_conversation(read({"chats": {"list": [TELEGRAM]}}))
    assert_is_the_conversation(
        read_log(zipped(tmp_path / "a", {"x/result.json": TELEGRAM, "p": ""}))
    )


@pytest.mark.parametrize("prefix", ["", "Town Slack export/"])
def test_slack_as_a_zip_and_as_a_folder(tmp_path, prefix):
    members = {prefix + name: content for name, content in SLACK.items()}
    archive = zipped(tmp_path / "export", members | {"__MACOSX/cafe/2026-03-14.json": "\0\5"})
    assert_is_the_conversation(read_log(archive))
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(tmp_path / "folder")
    assert_is_the_conversation(read_log(tmp_path / "folder"))


def test_slack_markup_becomes_text_and_a_broken_day_costs_only_itself(tmp_path):
    post = {
        "user": "U1",
        "ts": "1773568900.1",
        "text": "<!here> <@U2> a &lt; <#C1|ops> <ftp://x.io|b>",
    }
    days = {"cafe/2026-03-16.json": "[{", "cafe/2026-03-17.json": [post]}
    log = read_log(zipped(tmp_path / "export", SLACK | days))
    last = messages(log)[-1]
    assert last.text == "@here @Vigil a < #ops b (ftp://x.io)"
    assert (last.mentioned_actor_ids, last.mentions_room) == (("U2",), True)
    assert len(messages(log)) == 4 and "2026-03-16.json skipped" in log.omissions.problems[0]


def test_a_real_slack_export():
    log = read_log(shared("data/slack/testarchive.zip"))
    assert (len(messages(log)), len(log.places), log.omissions.problems) == (147, 2, [])
    assert all(message.text and message.timestamp for message in messages(log))


@pytest.mark.parametrize(
    "line",
    [
        "[12:34] <zoe> hi there",
        "[12:34:56] <+zoe> hi there",
        "12:34 < zoe> hi there",
        "[1:02 PM] <zoe> \x034,1hi\x03 there",
        "[2026-03-14 12:34:56] <zoe> hi there",
        "2026-03-14 12:34:56\t@zoe\thi there",
        "<zoe> hi there",
        "[12:34]\xa0<zoe>\xa0hi\xa0there",
        "\x1b[32m[12:34] <zoe>\x1b[0m hi there",
    ],
)
def test_irc_clients(read, line):
    (message,) = messages(read(f"--- Log opened\n{line}\n"))
    assert (message.id, message.author_id, message.text) == ("2", "zoe", "hi there")
    assert bool(message.timestamp) == (line[0] != "<")


@pytest.mark.parametrize(
    "times", [("23:58", "00:01"), ("12:58", "01:01"), ("11:58 AM", "12:01 PM")]
)
def test_the_time_of_day_runs_on_over_a_wrap(read, times):
    first, second = messages(read(f"[{times[0]}] <a> x\n[{times[1]}]  * b waves\n"))
    assert seconds_of(second.timestamp) - seconds_of(first.timestamp) == 180
    assert second.text == "/me waves"


def test_a_bad_item_is_reported_and_the_rest_is_read(read):
    log = read(LINES + '{"author": "zoe"}\nnonsense\n' + LINES.splitlines()[0])
    assert len(messages(log)) == 3
    assert [problem[:6] for problem in log.omissions.problems] == ["line 4", "line 5", "line 6"]
    assert read(LINES + "x\n" * 500).omissions.problems[-1] == "and 490 more problems"


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        (FILES["discord"], {"ChannelPinnedMessage": 1}),
        (FILES["telegram"], {"topic_created": 1}),
        (FILES["irc"], {"server notice": 1}),
        (SLACK["cafe/2026-03-14.json"], {"channel_join": 1}),
        (
            LINES + '{"control": "stop"}\n{"control": "delete", "id": "9"}',
            {"stop": 1, "delete of an absent message": 1},
        ),
    ],
    ids=["discord", "telegram", "irc", "slack", "lines"],
)
def test_what_is_not_talk_is_counted_by_its_kind(read, content, left_out):
    assert read(content).omissions.left_out == left_out


def test_unknown_types_are_counted_within_a_bound_and_explain_an_empty_log(read):
    odd = [DISCORD["messages"][0] | {"id": f"x{n}", "type": f"Novel{n}"} for n in range(100)]
    left_out = read(DISCORD | {"messages": DISCORD["messages"] + odd}).omissions.left_out
    assert left_out.total() == 101 and len(left_out) < 20
    with pytest.raises(LogError, match=r"holds no messages.*Novel0 \(1\)"):
        read(DISCORD | {"messages": odd})


def test_two_people_with_one_name_must_be_told_apart(read):
    twin = discord_message(5, {"id": "13", "name": "other", "nickname": "zoe"}, "hi")
    log = read(DISCORD | {"messages": [*DISCORD["messages"], twin]})
    with pytest.raises(LogError, match=r"2 people are called zoe.*11, 13"):
        seat_named(log, "zoe")
    assert seat_named(log, "zoe_k").identity.actor_id == "11"
    assert seat_named(log, "x", actor_id="discord:actor:13").identity.actor_id == "13"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "binary"),
        ("Dear diary,\nnothing happened.\n", "not a chat log in a known format"),
        ("<html>\n<p> hi</p>\n<b> there</b>\n</html>", "as JSON rather than HTML"),
        ({"name": "a package"}, "not a chat log in a known format"),
        (FILES["discord"][:400], r"not valid JSON .* line \d+.*cut short"),
        ("[" * 100_000, "nested too deeply"),
        (DISCORD | {"messages": []}, "holds no messages"),
        ('{"author": "zoe"}', '"text" is missing'),
        (gzip.compress(LINES.encode())[:-12], "damaged or cut short"),
        (b"PK\x03\x04 and no more", "zip archive is damaged"),
    ],
    ids=range(11),
)
def test_a_wrong_file_gets_its_cause(read, content, cause):
    with pytest.raises(LogError, match=rf"export\.dat: .*{cause}"):
        read(content)


def test_the_size_limit_holds_for_what_a_file_unpacks_to(read, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(5 * 1024**3)
    with pytest.raises(LogError, match="too large: the limit is 200 MiB"):
        read_log(tmp_path / "huge")
    with pytest.raises(LogError, match="too large"):
        read(gzip.compress(LINES.encode() * 100), max_bytes=10_000)
    days = {f"cafe/2026-04-{day}.json": " " * 4000 + "[]" for day in range(10, 15)}
    with pytest.raises(LogError, match="too large"):
        read_log(zipped(tmp_path / "bomb", SLACK | days), max_bytes=10_000)


@pytest.mark.parametrize("name", FILES)
def test_a_log_of_too_many_events_is_refused(read, monkeypatch, name):
    monkeypatch.setattr("nunchi_actors.evaluation.logs.log.MAX_EVENTS", 2, raising=False)
    with pytest.raises(LogError, match="too large: the limit is 2 events"):
        read(FILES[name].encode())


KEYS = """
    id type author content mentions reference embeds attachments timestamp text from from_id date
    reply_to_message_id ts user thread_ts files user_profile replied_by time annotated room event
"""
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"id": inner}),
    max_leaves=3,
)


@settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(damage=st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=3))
def test_no_value_in_any_field_stops_a_reader(read, damage):
    day, lines = SLACK["cafe/2026-03-14.json"], [json.loads(line) for line in LINES.splitlines()]
    for wrapper, items in [(DISCORD, DISCORD["messages"]), (TELEGRAM, TELEGRAM["messages"])]:
        assert messages(read(wrapper | {"messages": [items[1], items[2] | damage]}))
    assert messages(read([day[1], day[2] | damage]))
    assert messages(read(f"{json.dumps(lines[0])}\n{json.dumps(lines[1] | damage)}"))


@pytest.mark.parametrize("opened", ["--- Log opened Sat Mar 14 09:58:00 2026\n", ""])
def test_irssi_names_its_days(read, opened):
    log = read(
        f"{opened}10:00 < zoe> one\n--- Day changed Sun Mar 15 2026\n10:01 < sam> two\n"
        "--- Day changed Wed Mar 18 2026\n01:00 < zoe> three\n--- Log closed Wed Mar 18 2026\n"
        "--- Log opened Fri Jan 01 00:10:00 2027\n00:11  * sam waves\n"
    )
    assert [message.timestamp[:16] for message in messages(log)] == [
        "2026-03-14T10:00",
        "2026-03-15T10:01",
        "2026-03-18T01:00",
        "2027-01-01T00:11",
    ]
    assert log.has_dates and log.omissions.problems == []


def test_a_day_named_in_another_language_is_still_a_new_day(read):
    log = read("10:00 < zoe> one\n--- Day changed So Mär 15 2026\n10:01 < sam> two\n")
    first, second = (seconds_of(message.timestamp) for message in messages(log))
    assert second - first == 86_460 and not log.has_dates
    assert log.omissions.problems == ["line 2: its date cannot be read, so the days are counted"]


HEXCHAT_NOTICES = [
    "*\tNow talking on #cafe",
    "*\tTopic for #cafe is: opening hours",
    "*\tTopic for #cafe set by sam!~s@host (Tue Mar 10 09:00:00 2026)",
    "*\tsam (~s@host.example) has joined",
    "*\tzoe has quit (Ping timeout: 240 seconds)",
    "*\tzoe (~z@host.example) has left #cafe",
    "*\tzoe is now known as zoe_",
    "*\tChanServ gives channel operator status to zoe",
    "*\tzoe sets mode +m on #cafe",
    "*\tzoe has kicked sam from #cafe (bye)",
    "*\tzoe has changed the topic to: closed",
    "*\tDisconnected (Remote host closed socket)",
    "*\tLooking up irc.example.org",
    "*\tConnected.",
    "*\t*** Checking Ident",
    "-NickServ-\tThis nickname is registered.",
    ">NickServ<\tIDENTIFY ****",
]


def test_hexchat_notices_are_nobodys_words_and_its_dates_get_their_year(read):
    log = read(
        "**** BEGIN LOGGING AT Thu Dec 31 23:50:00 2026\n\n"
        + "".join(f"Dec 31 23:51:00 {notice}\n" for notice in HEXCHAT_NOTICES)
        + "Dec 31 23:59:00 <zoe>\thi\nJan 01 00:01:00 *\tzoe has left the kettle on\n"
        "**** ENDING LOGGING AT Fri Jan  1 00:02:00 2027\n"
    )
    assert [(m.author_id, m.timestamp[:16], m.text) for m in messages(log)] == [
        ("zoe", "2026-12-31T23:59", "hi"),
        ("zoe", "2027-01-01T00:01", "/me has left the kettle on"),
    ]
    assert log.omissions.problems == []
    assert log.omissions.left_out == {"server notice": len(HEXCHAT_NOTICES) + 2}
