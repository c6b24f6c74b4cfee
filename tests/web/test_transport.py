"""The `websocket` transport, over real sockets."""

import base64
import json
import unicodedata
from contextlib import asynccontextmanager

import pytest
import trio
from trio_websocket import ConnectionClosed

import nunchi_actors as nunchi
from nunchi_actors.contract import Place
from nunchi_actors.ports import Authorization, Effect
from nunchi_actors.transports.lines import MAX_LINE_BYTES, Seat
from nunchi_actors.transports.websocket import WebSocketTransport, peers
from nunchi_actors.transports.websocket import transport as module
from tests.support.rooms import Scene
from tests.web.clients import UPGRADE, bearer, connect, deaf_client, get, until, vigil
from tests.web.site import write_policy

CHAT, OPERATOR = "chat+token/1=", "operator-token"
PATIENT = 300  # No client is slow unless a test makes it so.


@asynccontextmanager
async def serving(directory, *others, agent=None, slow_seconds=PATIENT, **options):
    scene = Scene()
    seats = [Seat(one) for one in (vigil(scene, **agent or {}), *others)]
    transport = WebSocketTransport(
        seats,
        token=CHAT,
        operator_token=OPERATOR,
        address=module.Address(),
        slow_seconds=slow_seconds,
        **options,
    )
    async with nunchi.open_runtime(directory / "state", on_turn=scene.records.append) as runtime:
        await runtime.attach(transport)
        scene.runtime, scene.transport, scene.url = runtime, transport, transport.url
        yield scene


def line(id="m1", author="zoe", **fields):
    return {"id": id, "author": author, "text": "hi", **fields}


def event(author, actors=None, **fields):
    message = {"id": "e1", "type": "message", "author_id": author, "text": "hi"}
    rest = {"mentioned_actor_ids": [], "mentions_room": False}
    return {"event": message | rest | fields, "actors": actors or {author: {"kind": "human"}}}


async def test_every_client_hears_each_post_and_nothing_else(tmp_path):
    async with (
        serving(tmp_path) as scene,
        connect(scene.url, CHAT) as one,
        connect(scene.url, CHAT) as two,
    ):
        await one.send("not json", line(room="ops"))
        post = await one.next()
        assert await two.next() == post
        await scene.runtime.wait_idle()
    assert post.pop("id")
    expected = {"kind": "message", "origin_event_id": "m1", "text": "hello"}
    assert post == {"room": "ops", "agent": "vigil"} | expected
    assert scene.outcomes == ["sent"]


async def test_agents_that_share_it_hear_each_other(tmp_path):
    other = Scene()
    other.action = None
    async with (
        serving(tmp_path, vigil(other, id="scribe", names=[])) as scene,
        connect(scene.url, CHAT) as client,
    ):
        await client.send(line())
        await until(lambda: any(e.author_id == "vigil" for r in other.requests for e in r.events))


async def test_a_browser_can_present_the_token(tmp_path):
    encoded = base64.urlsafe_b64encode(CHAT.encode()).decode().rstrip("=")
    async with serving(tmp_path) as scene:
        async with connect(scene.url, subprotocols=["nunchi", f"bearer.{encoded}"]) as client:
            assert client.connection.subprotocol == "nunchi"
        async with connect(f"{scene.url}/?token={CHAT}") as client:
            await client.send(line())
            assert (await client.next())["text"] == "hello"


async def test_frames_may_be_indented_batched_or_binary(tmp_path):
    frames = (
        json.dumps(line("a"), indent=2),
        f"{json.dumps(line('b'))}\r\n{{broken}}\r\n\r\n{json.dumps(line('c'))}\r\n",
        json.dumps(line("d")).encode("utf-8-sig"),
    )
    async with serving(tmp_path) as scene, connect(scene.url, CHAT) as client:
        await client.send(*frames)
        await client.next(lambda post: post["origin_event_id"] == "d")
    assert [e.id for e in scene.requests[-1].events if e.author_id == "zoe"] == list("abcd")


async def test_what_a_client_sent_before_it_left_still_counts(tmp_path):
    async with serving(tmp_path) as scene:
        async with connect(scene.url, CHAT) as client:
            scene.action = None
            await client.send(*(line(f"m{number}") for number in range(50)))
        await until(lambda: scene.records and scene.records[-1].trigger_event_id == "m49")


RESERVED = (
    "vigil",
    "Watcher",
    "ViGiL ",
    "vi\u200bgil",
    "\uff56igil",
    "local:operator",
    "ada",
    "bo",
)
SCOPE = {"kind": "room", "id": "main"}


def forms_of_speaking_as(name):
    reaction = {"type": "reaction", "target_event_id": "m0", "reaction": "x", "operation": "add"}
    membership = {"id": "e1", "type": "membership", "scope": SCOPE, "change": "leave"}
    yield line(author=name)
    yield event(name)
    yield {"event": reaction | {"id": "e1", "author_id": name}}
    yield {"event": membership | {"subject_actor_id": name, "caused_by_actor_id": "zoe"}}
    yield {"event": membership | {"subject_actor_id": "zoe", "caused_by_actor_id": name}}


def guarded(directory):
    policy_path = write_policy(directory, approvers=["ada"])
    return {"authorization": Authorization(policy_path=policy_path)}


async def test_a_chat_token_speaks_as_no_agent_operator_or_approver(tmp_path):
    async with (
        serving(tmp_path, agent=guarded(tmp_path), operators=["bo"]) as scene,
        connect(f"{scene.url}/?errors=1", CHAT) as client,
    ):
        for name in RESERVED:
            for form in forms_of_speaking_as(name):
                await client.send(form)
                assert f"{name!r} is an" in (await client.next()).get("error", ""), form
        await client.send(line("fine"))
        await client.next()
    assert [[e.id for e in request.events] for request in scene.requests] == [["fine"]]
    with nunchi.open_reader(tmp_path / "state") as reader:
        assert sum(audit.kind == "refused" for audit in reader.audits()) == 5 * len(RESERVED)


async def test_approvers_are_read_again_and_outlast_a_broken_policy(tmp_path):
    async with (
        serving(tmp_path, agent=guarded(tmp_path)) as scene,
        connect(f"{scene.url}/?errors=1", CHAT) as client,
    ):
        policy_path = write_policy(tmp_path, approvers=["cy"])
        for _ in range(2):
            await client.send(line(author="cy"))
            assert (await client.next())["kind"] == "error"
            policy_path.write_text("{")


async def test_an_operator_token_speaks_as_an_approver_but_not_as_an_agent(tmp_path):
    async with (
        serving(tmp_path, agent=guarded(tmp_path)) as scene,
        connect(f"{scene.url}/?errors=1", OPERATOR) as client,
    ):
        await client.send(line(author="vigil"), line(author="ada"))
        assert [(await client.next())["kind"] for _ in range(2)] == ["error", "message"]


async def test_a_client_cannot_borrow_or_change_a_reserved_display_name(tmp_path):
    actors = {"zoe": {"display_name": "Watcher"}, "ada": {"display_name": "Nobody"}}
    async with (
        serving(tmp_path, agent=guarded(tmp_path)) as scene,
        connect(scene.url, CHAT) as client,
    ):
        await client.send(event("zoe", actors, mentioned_actor_ids=["ada"]))
        await client.next()
    shown = scene.requests[0].actors
    assert (shown["zoe"].display_name, shown["ada"].display_name) == ("zoe", None)


@pytest.mark.parametrize("control", ["stop", "delete"])
async def test_only_the_operator_token_controls(tmp_path, control):
    order = {"control": control, "id": "m1"}
    async with (
        serving(tmp_path) as scene,
        connect(f"{scene.url}/?errors=1", CHAT) as guest,
        connect(scene.url, OPERATOR) as operator,
    ):
        reached, _ = scene.hold("speak")
        await guest.send(line())
        await reached.wait()
        for attempt in (order, line(control="edit"), event("zoe") | order):
            await guest.send(attempt)
            assert "operator_token_env" in (await guest.next())["error"]
        assert scene.outcomes == []
        await operator.send(order)
        assert await until(lambda: scene.outcomes) == ["cancelled"]


async def test_no_client_enters_the_consoles_room(tmp_path):
    async with serving(tmp_path) as scene, connect(f"{scene.url}/?errors=1", CHAT) as client:
        await client.send(line(room="web-console"))
        error = "the room web-console belongs to the web console"
        assert await client.next() == (
            {"kind": "error", "frame": 1, "room": "web-console", "id": "m1", "error": error}
        )


async def test_an_oversized_frame_costs_only_its_sender(tmp_path):
    async with serving(tmp_path) as scene, connect(scene.url, CHAT) as other:
        async with connect(scene.url, CHAT) as client:
            with pytest.raises(ConnectionClosed):
                await client.send(line("big", text="x" * MAX_LINE_BYTES))
                await client.next()
        await other.send(line())
        assert (await other.next())["origin_event_id"] == "m1"
    assert len(scene.requests) == 1


async def test_clients_are_limited_and_cannot_crowd_out_the_operator(tmp_path):
    async with serving(tmp_path, max_clients=1) as scene:
        async with connect(scene.url, CHAT):
            assert (await get(scene.url, "/", UPGRADE | bearer(CHAT))).status == 503
            assert (await get(scene.url, "/", UPGRADE | bearer(OPERATOR))).status == 101
        while (await get(scene.url, "/", UPGRADE | bearer(CHAT))).status != 101:  # noqa: ASYNC110
            await trio.sleep(0.01)


async def leave_during_a_turn(scene):
    reached, release = scene.hold("speak")
    async with connect(scene.url, CHAT) as client:
        await client.send(line())
        await reached.wait()
    await trio.testing.wait_all_tasks_blocked()
    release.set()


async def test_a_post_that_nobody_can_hear_is_not_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "RECONNECT_SECONDS", 0.01)
    async with serving(tmp_path) as scene:
        await leave_during_a_turn(scene)
        assert await until(lambda: scene.outcomes) == ["unavailable"]


async def test_a_post_waits_for_a_client_to_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "RECONNECT_SECONDS", PATIENT)
    async with serving(tmp_path) as scene:
        await leave_during_a_turn(scene)
        await trio.testing.wait_all_tasks_blocked()
        async with connect(scene.url, CHAT) as client:
            assert (await client.next())["text"] == "hello"


async def test_a_client_that_never_reads_is_dropped_and_stalls_nobody(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(peers, "MAX_QUEUED_FRAMES", 4)
    async with (
        serving(tmp_path) as scene,
        deaf_client(scene.url, CHAT),
        connect(scene.url, CHAT) as client,
    ):
        scene.action = nunchi.Say("x " * 30_000)
        while "client 1 was dropped" not in caplog.text:
            await client.send(line(f"m{len(client.received)}"))
            await client.next()
        await scene.runtime.wait_idle()
    assert scene.outcomes == ["sent"] * len(client.received)


async def test_with_confirm_reads_an_unread_post_is_unknown(tmp_path):
    async with (
        serving(tmp_path, confirm_reads=True, slow_seconds=1) as scene,
        deaf_client(scene.url, CHAT) as stream,
    ):
        text = json.dumps(line()).encode()
        await stream.send_all(bytes([0x81, 0x80 | len(text), 0, 0, 0, 0]) + text)
        assert await until(lambda: scene.outcomes) == ["unknown"]


async def test_with_confirm_reads_a_read_post_is_sent(tmp_path):
    async with serving(tmp_path, confirm_reads=True) as scene, connect(scene.url, CHAT) as client:
        await client.send(line())
        await client.next()
        assert await until(lambda: scene.outcomes) == ["sent"]


async def test_a_burst_from_many_rooms_does_not_make_a_client_slow(tmp_path):
    rooms, statuses = 1500, []

    async def post(room):
        place = Place(platform="websocket", id=room, continuity_scope_id=room)
        effect = Effect(id=room, agent_id="vigil", room=place, action=nunchi.Say("hi"), deadline=0)
        statuses.append((await scene.transport.send(effect)).status)

    async with serving(tmp_path) as scene, connect(scene.url, CHAT) as client:
        await scene.transport.ready()
        async with trio.open_nursery() as nursery:
            for number in range(rooms):
                nursery.start_soon(post, f"r{number}")
            assert len({(await client.next())["room"] for _ in range(rooms)}) == rooms
    assert statuses == ["sent"] * rooms


@pytest.mark.parametrize("first", ["not json", '{"author": "zoe", "te', "[1]"])
async def test_a_bad_first_line_does_not_cost_the_rest_of_its_frame(tmp_path, first):
    async with serving(tmp_path) as scene, connect(scene.url, CHAT) as client:
        await client.send(f"{first}\n{json.dumps(line('a'))}", line("z"))
        await client.next(lambda post: post["origin_event_id"] == "z")
    assert [e.id for e in scene.requests[-1].events if e.author_id == "zoe"] == ["a", "z"]


async def test_a_raw_newline_in_a_text_does_not_split_its_frame(tmp_path):
    async with serving(tmp_path) as scene, connect(scene.url, CHAT) as client:
        await client.send('{"author": "zoe", "text": "try\n{ a }\nagain"}')
        await client.next()
    assert scene.requests[0].events[0].text == "try\n{ a }\nagain"


async def test_an_error_report_does_not_keep_a_confirmation_from_being_read(tmp_path):
    def frame(opcode, payload):
        return bytes([0x80 | opcode, 0x80 | len(payload), 0, 0, 0, 0]) + payload

    async with (
        serving(tmp_path, confirm_reads=True, slow_seconds=10) as scene,
        deaf_client(scene.url, CHAT, "/?errors=1") as stream,
    ):
        await stream.send_all(frame(1, json.dumps(line()).encode()))
        received = b""
        while not (payload := received.partition(b"\x89\x04")[2])[3:]:  # Up to the whole ping.
            received += await stream.receive_some()
        await stream.send_all(frame(1, b"bad") * 5 + frame(10, payload))
        assert await until(lambda: scene.outcomes) == ["sent"]


async def test_a_huge_name_is_never_normalised_whole_and_hides_no_agent(tmp_path, monkeypatch):
    def normalize(form, text):
        lengths.append(len(text))  # It takes quadratic time in a run of combining marks.
        return usual(form, text)

    lengths, usual = [], unicodedata.normalize
    async with serving(tmp_path) as scene, connect(scene.url, CHAT) as client:
        monkeypatch.setattr(unicodedata, "normalize", normalize)
        names = {"zoe": "\u200b" * 9000 + "Watcher", "sam": "a" + "\u0301\u0316" * 8000}
        actors = {id: {"display_name": name, "kind": "human"} for id, name in names.items()}
        await client.send(event("zoe", actors))
        await client.next()
    assert 0 < max(lengths) <= 512
    assert scene.requests[0].actors["zoe"].display_name == "zoe"
