"""What a confined program can reach, beside what the same program reaches unconfined."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import pytest
import trio
from attrs import evolve

from nunchi_actors.errors import BackendError, ConfigError
from nunchi_actors.ports import Say
from tests.agents.bench import turn_for, until
from tests.agents.provider import Held
from tests.confinement.support import PROBER, address_of, asking, marked, prober, results

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("bubblewrap")]


async def test_the_proxy_is_the_only_route_and_leads_only_to_the_allowed_server(bench, other):
    allowed = bench.provider
    steps = [
        (way, server.url) for server in (allowed, other) for way in ("plain", "tunnel", "direct")
    ]
    bench.environ["no_proxy"] = "127.0.0.1"
    turn = turn_for(asking(*steps))
    participant = prober(bench, egress_allowlist=(address_of(allowed),), env=("no_proxy",))
    assert await results(participant, turn=turn) == [200, 200] + ["refused"] * 4
    assert (len(allowed.requests), other.requests) == (2, [])
    assert turn.services.notes == (
        [("egress-allow", address_of(allowed))] * 2 + [("egress-deny", address_of(other))] * 2
    )
    assert await results(prober(bench, network="open"), ("direct", other.url)) == [200]


@pytest.mark.parametrize("readable", [(), (".",), ("..",)], ids=["alone", "beside", "above"])
async def test_the_state_the_configuration_and_the_home_are_out_of_sight(bench, readable):
    top = bench.directory
    bench.state.mkdir()
    files = [bench.state / "journal.db", top / "nunchi.toml", bench.home / ".netrc", top / "notes"]
    for path in files:
        path.write_text("seen")
    (top / "link").symlink_to(bench.state)
    steps = [("read", path) for path in (top / "link/journal.db", *files)]
    assert await results(prober(bench, network="open"), *steps) == ["seen"] * 5

    setup = bench.setup(private_files=frozenset({top / "nunchi.toml"}))
    argv = (sys.executable, PROBER, str(files[2]))
    participant = prober(bench, setup, argv=argv, readable=tuple(top / name for name in readable))
    seen = await results(participant, *steps, *[("write", path) for path in files])
    assert seen[:5] == ["refused"] * 4 + ["seen" if readable else "refused"]
    assert [path.read_text() for path in files] == ["seen"] * 4


async def test_a_hidden_file_stays_hidden_when_it_is_saved_during_a_turn(bench):
    (folder := bench.directory / "conf").mkdir()
    (policy := folder / "policy.json").write_text("old")
    (folder / "other").write_text("seen")
    bench.provider.will(held := Held({}))

    async def save():
        await until(lambda: bench.provider.requests)
        (folder / "new").write_text("new")
        (folder / "new").replace(policy)
        bench.state.mkdir()
        held.release.set()

    setup = bench.setup(private_files=frozenset({policy}))
    keys = {"readable": (bench.directory,), "egress_allowlist": (address_of(bench.provider),)}
    steps = [("read", policy), ("names", bench.state), ("read", folder / "other")]
    async with trio.open_nursery() as nursery:
        nursery.start_soon(save)
        seen = await results(prober(bench, setup, **keys), ("plain", bench.provider.url), *steps)
    assert seen == [200, "refused", "refused", "seen"]


async def test_a_unix_socket_in_a_shown_directory_is_no_way_out(bench):
    with (
        tempfile.TemporaryDirectory() as folder,  # A socket's path has to be short.
        socket.create_server(f"{folder}/stream", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind(f"{folder}/datagram")
        steps = [(f"unix_{name}", f"{folder}/{name}") for name in ("stream", "datagram")]
        assert await results(prober(bench, network="open"), *steps) == [1, 1]
        confined = prober(bench, readable=(Path(folder),))
        seen = await results(confined, ("names", folder), *steps, ("own_helper",))
    assert seen == [["datagram", "stream"], "refused", "refused", 2]


async def test_a_shown_path_inside_a_writable_one_stops_the_start_with_its_own_cause(
    bench, nursery
):
    (inner := bench.directory / "memory/inner").mkdir(parents=True)
    with pytest.raises(ConfigError, match=r"move one of them$"):
        await nursery.start(prober(bench, writable=(inner.parent,), readable=(inner,)).serve)


async def test_it_sees_no_other_process_and_cannot_get_at_its_warden(bench):
    steps = [("read", "/proc/1/environ"), ("kill_init",), ("pids",), ("read", "/etc/shadow")]
    unread, _, pids, shadow = await results(prober(bench), *steps)
    assert (unread, len(pids), shadow) == ("refused", 2, "refused")


async def test_a_writable_directory_keeps_what_is_written(bench):
    memory = bench.home / "memory"
    memory.mkdir()
    participant = prober(bench, writable=(memory,))
    await results(participant, ("write", memory / "kept"), ("write", bench.home / "lost"))
    assert await results(participant, ("names", bench.home), ("names", memory)) == [
        ["memory"],
        ["kept"],
    ]


async def test_a_program_that_could_rewrite_itself_is_not_run(bench):
    (bench.directory / "agent").mkdir()
    script = bench.script("#!/bin/sh\n", "agent/run")
    with pytest.raises(BackendError, match="not-confined"):
        await prober(bench, argv=(script,), writable=(bench.directory / "agent",))(turn_for())


@pytest.mark.parametrize(
    "first_line", ["/bin/sh", "/usr/bin/env -S my-shell -e", "{home}/link/my-shell"]
)
async def test_a_script_runs_with_its_interpreter_wherever_that_is(bench, first_line):
    tools = bench.home / "tools/bin"
    tools.mkdir(parents=True)
    (tools / "my-shell").symlink_to("/bin/sh")
    (bench.home / "link").symlink_to("tools/bin")
    bench.environ["PATH"] = f"{bench.home}/link:{os.defpath}"
    answer = """echo "{\\"kind\\": \\"message\\", \\"text\\": \\"$(pwd)\\"}" """
    bench.script(f"#!{first_line.format(home=bench.home)}\n{answer}\n", "my agent")
    assert await prober(bench, argv=("./my agent",))(turn_for()) == Say(str(bench.directory))


async def test_paths_that_climb_out_of_a_folder_lead_where_they_do_outside(bench):
    """As all do after `run --config ../nunchi.toml`."""
    for name in ("docs", "tools", "notes"):
        (bench.directory / name).mkdir()
    bench.script("""#!/bin/sh\necho '{"kind": "message", "text": "hi"}'""", "agent")
    (notes := bench.directory / "notes/../notes.txt").write_text("seen")
    setup = evolve(bench.setup(), base_directory=bench.directory / "docs/..")
    assert await prober(bench, setup, argv=("tools/../agent",))(turn_for()) == Say("hi")
    assert await results(prober(bench, readable=(notes,)), ("read", notes)) == ["seen"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "program-not-found"),
        ("#!/no/such/interpreter\n", "readable"),
        ("#!/bin/sh\necho broken >&2; exit 7\n", "status 7: broken"),
    ],
)
async def test_a_program_that_fails_is_explained(bench, text, cause):
    if text:
        bench.script(text)
    with pytest.raises(BackendError, match=cause):
        await prober(bench, argv=("./program",))(turn_for())


async def test_a_script_runs_through_a_version_managers_shim(bench):
    for name in ("shims", "versions"):
        (bench.home / ".manager" / name).mkdir(parents=True)
    (bench.home / ".manager/versions/sh").symlink_to("/bin/sh")
    shim = bench.script('#!/bin/sh\nexec ~/.manager/versions/sh "$@"\n', "home/.manager/shims/sh")
    bench.script("""echo '{"kind": "message", "text": "hi"}'""", "agent.sh")
    assert await prober(bench, argv=(shim, "agent.sh"))(turn_for()) == Say("hi")


async def test_nothing_that_it_leaves_behind_outlives_its_answer(bench):
    mark = f"{bench.directory}/mark"
    await results(prober(bench), ("detach", mark))
    assert marked(mark) == []


async def test_it_outlives_the_thread_that_started_it(bench, monkeypatch):
    """With bubblewrap's --die-with-parent, it would be killed in mid-turn."""
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.01)
    assert await results(prober(bench), ("sleep", 0.5)) == [None]


class CancelAtStep(trio.abc.Instrument):
    def __init__(self, step, scopes):
        self.left, self.scopes = step, scopes

    def after_task_step(self, task):
        self.left -= 1
        if self.left < 0 and self.scopes:
            self.scopes.pop().cancel()


@pytest.mark.slow
async def test_cancels_at_any_step_leave_no_process_and_no_descriptor(bench):
    mark = f"{bench.directory}/mark"
    keys = {
        "argv": (sys.executable, PROBER, mark),
        "egress_allowlist": (address_of(bench.provider),),
    }
    participant = prober(bench, **keys)
    steps = [("detach", mark), ("tunnel", bench.provider.url)]
    await results(participant, *steps)

    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    before, step, finished = descriptors(), 0, False
    while not finished:
        with trio.CancelScope() as first, trio.CancelScope() as second, trio.CancelScope() as third:
            instrument = CancelAtStep(step, [first, second, third])
            trio.lowlevel.add_instrument(instrument)
            try:
                finished = bool(await results(participant, *steps))
            finally:
                trio.lowlevel.remove_instrument(instrument)
        assert marked(mark) == [], f"after step {step}"
        await until(lambda: descriptors() <= before)  # The test's own server closes its end.
        step += 1
    assert step > 10
