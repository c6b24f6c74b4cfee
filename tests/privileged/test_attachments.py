"""Saving and reading attachments in a running room. `bench` checks that the budget ends whole."""

import hashlib
import re
from contextlib import ExitStack

import pytest
import trio

import nunchi_actors as nunchi
from nunchi_actors.actors.messages import DELETED
from nunchi_actors.capabilities import workspace
from nunchi_actors.capabilities.budget import BudgetStatistics
from nunchi_actors.capabilities.fetching import Fetcher
from nunchi_actors.capabilities.reading import ReadAttachments
from nunchi_actors.journal import Journal
from nunchi_actors.ports.deliveries import MAX_READING_NOTES, mark_unread
from tests.privileged.bench import DIRECT, SAVE, proposal, rule
from tests.privileged.media import SIGNATURE, MediaOutlet, response, until

DATA = bytes(range(256)) * 8
PNG = b"\x89PNG\r\n\x1a\n" + DATA
HELD, WHOLE = BudgetStatistics(1, len(DATA)), BudgetStatistics(0, 0)


def save(origin="m1", **operation):
    return proposal(origin, "notes/saved.bin", capability=SAVE, **{"event_id": "m1"} | operation)


async def post(bench, *attachments, action=None, id="m1", wait=True):
    bench.will(action)
    message = nunchi.Message(id=id, author_id="zoe", text="keep this")
    await bench.room.observe(message, attachments=attachments)
    if wait:
        await bench.room.wait_idle()


async def test_the_bytes_that_the_approver_saw_are_the_ones_saved(bench, media, monkeypatch):
    def watched(*arguments):
        delivery = write(*arguments)
        after_the_write.append(bench.fetcher.statistics())
        return delivery

    write, after_the_write = workspace.write_confined, []
    monkeypatch.setattr(workspace, "write_confined", watched)
    bench.allow(rule(capability=SAVE))
    attachment = media.attach(response(DATA, length=None), "../x.bin", content_type="app/x")
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, attachment, action=save())
        [approval] = bench.runtime.approvals()
        assert approval.details == {
            "name": "../x.bin",
            "content_type": "app/x",
            "size_bytes": len(DATA),
            "sha256": hashlib.sha256(DATA).hexdigest(),
            "event_id": "m1",
        }
        assert (list(bench.root.iterdir()), bench.fetcher.statistics()) == ([], HELD)
        assert (await bench.runtime.approve(approval.id)).outcome == "sent"
        assert (after_the_write, bench.fetcher.statistics()) == ([HELD], WHOLE)
    assert (bench.files, len(media.requests)) == ({"notes/saved.bin": DATA}, 1)
    assert SIGNATURE not in repr((approval.row(), bench.turns[0].beside(), bench.authorization()))


@pytest.mark.parametrize(
    ("exit", "outcome"),
    [
        ("deny", "denied"),
        ("revoke", "denied"),
        ("expire", "timed-out"),
        ("stop", "cancelled"),
        ("delete", "cancelled"),
        ("obstruct", "failed"),
        ("fill the disk", "error"),
        ("leave", None),
    ],
)
async def test_the_budget_is_whole_after_every_exit(bench, media, storage, exit, outcome):
    bench.allow(rule(capability=SAVE))
    seconds = 0.05 if exit == "expire" else 300
    async with bench.running(send=MediaOutlet(media), approval_seconds=seconds):
        await post(bench, media.attach(response(DATA)), action=save())
        if exit != "expire":
            [approval] = bench.runtime.approvals()
            assert bench.fetcher.statistics() == HELD
        match exit:
            case "deny":
                await bench.runtime.deny(approval.id)
            case "stop":
                bench.room.cancel()
            case "delete":
                await bench.room.delete("m1")
            case "leave":
                await bench.room.leave()
            case "revoke":
                bench.allow()
            case "obstruct":
                (bench.root / "notes").symlink_to(bench.root)
            case "fill the disk":
                storage.is_full = True
        if exit in ("revoke", "obstruct", "fill the disk"):
            await bench.runtime.approve(approval.id)
        await until(lambda: len(bench.records) > 1)
        storage.is_full = False
        assert bench.fetcher.statistics() == WHOLE
    assert outcome in (None, bench.outcomes[1])
    assert bench.files == {}


async def test_deleting_the_message_that_has_the_file_ends_its_proposal(bench, media):
    bench.allow(rule(capability=SAVE))
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, media.attach(response(DATA)))
        approval = await bench.waiting("m2", save("m2"))
        await bench.room.delete("m1")
        await bench.runtime.approve(approval.id)
    assert (bench.last.outcome, bench.files) == ("cancelled", {})


@pytest.mark.parametrize("fields", [DIRECT, {}], ids=["direct", "approved"])
@pytest.mark.parametrize("moment", ["composing", "downloading", "downloaded"])
async def test_a_file_whose_message_is_deleted_during_the_turn_is_not_saved(
    bench, media, monkeypatch, moment, fields
):
    def after_a_delete(function):
        async def wrapped(*arguments):
            monkeypatch.undo()
            await bench.room.delete("m1")
            return await function(*arguments)

        return wrapped

    async def propose(turn):
        if moment == "composing":
            await bench.room.delete("m1")
        elif moment == "downloading":
            monkeypatch.setattr(Fetcher, "fetch", after_a_delete(Fetcher.fetch))
        bench.action = None
        return save("m2")

    async def fetch_then_flush(*arguments):
        data = await fetch(*arguments)
        monkeypatch.setattr(Journal, "flush", after_a_delete(Journal.flush))
        return data

    fetch = Fetcher.fetch
    if moment == "downloaded":
        monkeypatch.setattr(Fetcher, "fetch", fetch_then_flush)
    bench.allow(rule(capability=SAVE, **fields))
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, media.attach(response(DATA)))
        bench.action = propose
        await bench.turn("m2")
        assert (bench.runtime.approvals(), bench.files) == ((), {})
    assert ("cancelled", DELETED) in [(record.outcome, record.detail) for record in bench.records]


async def test_a_stop_during_the_download_frees_it(bench, media):
    bench.allow(rule(capability=SAVE, **DIRECT))
    async with bench.running(send=MediaOutlet(media)):
        stalled = media.attach(response(b"x", length=None), stall=True)
        await post(bench, stalled, action=save(), wait=False)
        await until(lambda: bench.fetcher.statistics().reserved_bytes)
        bench.room.cancel()
        await bench.room.wait_idle()
        assert bench.fetcher.statistics() == WHOLE
    assert (bench.outcomes, bench.files) == (["cancelled"], {})


async def test_a_failed_download_is_an_error_that_names_its_cause(bench, media):
    bench.allow(rule(capability=SAVE, **DIRECT))
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, media.attach(response(status=403)), action=save())
    assert (bench.outcomes, bench.files) == (["error"], {})
    assert "report.txt was not downloaded: the media host answered 403" in bench.last.detail


async def test_a_denied_proposal_downloads_nothing(bench, media):
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, media.attach(response(DATA)), action=save())
    assert (bench.outcomes, media.requests) == (["denied"], [])


@pytest.mark.parametrize(
    ("operation", "outcome"),
    [
        ({"attachment_id": "2"}, "sent"),
        ({"attachment_id": 2}, "sent"),
        ({"attachment_id": "b.bin"}, "sent"),
        ({"attachment_id": "2", "event_id": None}, "sent"),
        ({}, "error"),
        ({"attachment_id": "3"}, "error"),
        ({"attachment_id": "2", "event_id": "m0"}, "error"),
        ({"event_id": None}, "denied"),
        ({"attachment_id": ["2"]}, "denied"),
        ({"attachment_id": "2", "url": "anywhere"}, "denied"),
    ],
)
async def test_the_agent_picks_among_what_was_observed(bench, media, operation, outcome):
    bench.allow(rule(capability=SAVE, **DIRECT))
    both = media.attach(response(b"a"), "a.bin"), media.attach(response(b"b"), "b.bin")
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, *both, action=save(**operation))
    assert bench.outcomes == [outcome]
    assert bench.files == ({"notes/saved.bin": b"b"} if outcome == "sent" else {})
    assert len(media.requests) == (outcome == "sent")


async def test_another_rooms_attachment_is_out_of_reach(bench, media):
    bench.allow(rule(capability=SAVE, **DIRECT))
    async with bench.running(send=MediaOutlet(media)):
        private = await bench.runtime.join(bench.agent, room="private", send=MediaOutlet(media))
        message = nunchi.Message(id="p1", author_id="zoe", text="")
        await private.observe(message, attachments=[media.attach(response(DATA))])
        await private.wait_idle()
        await post(bench, action=save(event_id="p1"))
    assert (bench.last.outcome, media.requests) == ("error", [])


async def test_an_agent_reads_attachments_only_if_it_opted_in_and_was_woken(bench, media):
    note = media.attach(response(b"deploy at 9"), content_type="text/plain")
    async with bench.running(send=MediaOutlet(media)):
        await post(bench, note, id="m1")
    reader = ReadAttachments(bench.fetcher)
    async with bench.running(send=MediaOutlet(media), read_attachments=reader):
        bench.judgment = nunchi.Judgment(disposition="SUPPRESS", confidence=1)
        await post(bench, id="m2")
        assert media.requests == []
        bench.judgment = nunchi.Judgment(disposition="WAKE")
        reached, release = bench.hold("speak")
        await post(bench, id="m3", wait=False)
        await reached.wait()
        assert bench.fetcher.statistics() == BudgetStatistics(1, 11)
        release.set()
        await bench.room.wait_idle()
        assert bench.fetcher.statistics() == WHOLE
    assert bench.turns[0].files == ()
    assert bench.turns[1].beside()["files"] == [
        {"event_id": "m1", "name": "report.txt", "text": "deploy at 9"}
    ]


async def read(media, *attachments, **options):
    reader = ReadAttachments(**options)
    with ExitStack() as held:
        files = await reader({"m1": attachments}, media.hosts, held)
        assert reader.fetcher.statistics().files == len(files)
    return files


@pytest.mark.parametrize(
    ("encoding", "content_type"),
    [
        ("utf-8", None),
        ("utf-8", "text/csv; charset=ISO-8859-1"),
        ("utf-8-sig", "application/json"),
        ("utf-16", "text/plain; charset=utf-8"),
        ("utf-32", "application/octet-stream"),
        ("cp1252", "text/plain"),
        ("cp1252", "text/plain; charset=no-such-thing"),
        ("mac-roman", 'TEXT/PLAIN; charset="macintosh"'),
    ],
)
async def test_text_is_read_however_it_was_saved(media, encoding, content_type):
    text = "café “ouvert”\r\n"
    attachment = media.attach(response(text.encode(encoding)), content_type=content_type)
    [file] = await read(media, attachment)
    assert (file.data.decode(), file.is_image) == (text, False)


async def test_an_image_is_typed_by_its_content(media):
    misnamed = media.attach(response(PNG), content_type="image/jpeg")
    false = media.attach(response(b"<html>"), content_type="image/png")
    [file] = await read(media, misnamed, false)
    assert (file.content_type, file.data) == ("image/png", PNG)
    assert await read(media, misnamed, images=False) == ()
    assert len(media.requests) == 2


async def test_what_cannot_be_read_costs_the_others_nothing(media):
    files = await read(
        media,
        media.attach(response(b"first")),
        media.attach(response(DATA)),
        media.attach(response(b"x" * 5000, length=None)),
        media.attach(response(status=500)),
        media.attach(response(b"last")),
        media.attach(response(b"x"), size_bytes=5000),
        media.attach(response(b"x"), content_type="video/mp4"),
        max_files=5,
        max_text_bytes=4096,
        max_download_bytes=4096,
    )
    assert ([file.data for file in files], len(media.requests)) == ([b"first", b"last"], 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("length", [True, None], ids=["announced", "unannounced"])
@pytest.mark.parametrize("shift", range(4))
async def test_a_long_text_is_given_as_its_head_and_tail(media, encoding, length, shift):
    text = "x" * shift + "The log:\n" + "👋" * 10_500 + "\nWhy does it fail?" + "x" * shift
    data = text.encode(encoding)
    attachment = media.attach(response(data, length=length), "message.txt", size_bytes=len(data))
    reader = ReadAttachments()
    with ExitStack() as held:
        [file] = files = await reader({"m1": (attachment,)}, media.hosts, held)
        assert reader.fetcher.statistics() == BudgetStatistics(1, len(file.data))
    head, count, tail = re.split(r"\n\[… cut: ([\d,]+) bytes .*\]\n", file.data.decode())
    kept = len((head + tail).encode())
    assert (text.startswith(head), text.endswith(tail)) == (True, True)
    assert 32 * 1024 - 8 < kept <= 32 * 1024
    assert int(count.replace(",", "")) == file.omitted_bytes == len(text.encode()) - kept
    assert account((attachment,), files) == (
        [None],
        [("attachment-cut", f"message.txt in m1: {count} bytes were left out of its middle")],
    )


@pytest.mark.parametrize(("size", "is_cut"), [(100, False), (101, True)])
async def test_a_text_is_cut_only_over_the_limit(media, size, is_cut):
    [file] = await read(media, media.attach(response(b"x" * size)), max_text_bytes=100)
    assert (file.data != b"x" * size, file.omitted_bytes) == (is_cut, is_cut)


def account(attachments, files, *otherwise):
    """What the model is told of each attachment, and the notes for `why`."""
    notes = []
    marked = mark_unread({"m1": attachments}, files, lambda *note: notes.append(note), *otherwise)
    assert [(a.id, a.url) for a in marked["m1"]] == [(a.id, a.url) for a in attachments]
    assert SIGNATURE not in repr((notes, [each.described() for each in marked["m1"]]))
    return [each.described().get("not_read") for each in marked["m1"]], notes


async def test_each_attachment_that_is_left_out_says_why(media):
    causes = {
        "only the newest 5": media.attach(response(b"old")),
        "reads only text": media.attach(response(PNG), content_type="image/png"),
        "neither text nor": media.attach(response(b"x"), content_type="application/pdf"),
        "it has 5,000 bytes": media.attach(response(b"x"), size_bytes=5000),
        "outgrew the 4,096": media.attach(response(b"x" * 5000, length=None), stall=True),
        "binary": media.attach(response(DATA)),
        "answered 404": media.attach(response(status=404)),
        "media hosts": nunchi.Attachment(id="x", name="report.txt", url="file:///report.txt"),
    }
    attachments = (*causes.values(), media.attach(response(b"fine")))  # All have one name.
    limits = {"max_files": 5, "max_text_bytes": 100, "max_download_bytes": 4096}
    files = await read(media, *attachments, images=False, **limits)
    (*reasons, last), notes = account(attachments, files)
    assert ([file.data for file in files], last) == ([b"fine"], None)
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=True)), reasons
    assert notes == [("attachment-unread", f"report.txt in m1: {reason}") for reason in reasons]


def test_what_a_reader_of_ones_own_leaves_out_is_known_too(media):
    attachments = media.attach(b"", "a.txt"), media.attach(b"", "b.txt")
    own = (nunchi.File(event_id="m1", name="b.txt", content_type="text/plain", data=b"b"),)
    assert account(attachments, own)[0] == ["the attachment reader left it out", None]
    assert account(attachments, (), "the reader failed")[0] == ["the reader failed"] * 2


def test_a_flood_of_attachments_is_counted_and_leaves_room_for_other_notes(media):
    reasons, notes = account(tuple(media.attach(b"", f"{n}.txt") for n in range(300)), ())
    assert (all(reasons), len(notes)) == (True, MAX_READING_NOTES + 1)
    assert (notes[0][1], notes[-1][1][:7]) == ("284 older attachments, not listed", "299.txt")


async def test_only_the_newest_few_are_read(media):
    files = await read(media, *(media.attach(response(b"%d" % n)) for n in range(6)))
    assert [file.data for file in files] == [b"2", b"3", b"4", b"5"]


async def test_a_cancelled_read_frees_what_had_arrived(bench, media):
    attachments = media.attach(response(b"here")), media.attach(response(length=9), stall=True)
    with ExitStack() as held:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                ReadAttachments(bench.fetcher), {"m1": attachments}, media.hosts, held
            )
            await until(lambda: bench.fetcher.statistics().reserved_bytes == 13)
            nursery.cancel_scope.cancel()
    assert bench.fetcher.statistics() == WHOLE
