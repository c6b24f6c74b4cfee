import logging
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from nunchi_actors.errors import BackendError
from nunchi_actors.processes import Launcher, open_program, run_program
from nunchi_actors.processes.running import _kill, _only_zombies
from tests.agents.bench import until

ENV = {"PATH": os.environ["PATH"]}


async def sh(script, env=ENV, **options):
    return await run_program(["sh", "-c", script], env=env, label="agent", **options)


def is_running(pid):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True)
    return listing.stdout.strip()[:1] not in (b"", b"Z")


async def test_input_and_output_larger_than_a_pipe_pass_whole():
    data = os.urandom(1_000_000)
    assert (await sh("cat", stdin=data)).stdout == data


async def test_a_program_need_not_read_its_input():
    assert (await sh("echo done", stdin=b"x" * 1_000_000)).stdout == b"done\n"


async def test_a_grandchild_that_holds_the_pipes_is_dead_on_return():
    completed = await sh("sleep 1000 <&0 & echo $!", stdin=b"x" * 1_000_000)
    assert not is_running(completed.stdout)


async def test_a_process_that_left_the_group_with_the_pipes_does_not_hang_the_run():
    script = "import subprocess as s; print(s.Popen(['sleep', '1000'], start_new_session=True).pid)"
    completed = await run_program([sys.executable, "-c", script], env=ENV, label="agent")
    assert is_running(completed.stdout)
    os.kill(int(completed.stdout), signal.SIGKILL)


async def test_cancelling_kills_a_group_that_ignores_sigterm():
    argv = ["sh", "-c", "trap '' TERM; sleep 1000 & echo $$ $!; wait"]
    with trio.CancelScope() as outer, trio.CancelScope() as inner:
        async with open_program(argv, env=ENV, label="agent") as agent:
            pids = (await agent.receive_line()).split()
            assert all(map(is_running, pids))
            inner.cancel()
            outer.cancel()
            await trio.sleep_forever()
    assert not any(map(is_running, pids))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere no zombie is waited out")
async def test_a_member_is_not_dead_while_any_of_its_threads_runs():
    """The last thread of a sandbox's process 1 is the one that ends the programs in it."""
    script = (
        "import ctypes, threading\n"
        "threading.Thread(target=threading.Event().wait).start()\n"
        "ctypes.CDLL(None).pthread_exit(None)"
    )
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True) as member:  # noqa: ASYNC220
        try:
            await until(lambda: not is_running(member.pid))  # Its first thread shows as a zombie.
            assert not _only_zombies(member.pid)
        finally:
            member.kill()
        await until(lambda: _only_zombies(member.pid))
        assert _kill(member.pid), "it has not been reaped"


async def test_a_cancel_at_any_step_leaves_no_process_pipe_or_slot(monkeypatch):
    started, open_process = [], trio.lowlevel.open_process

    async def recording(*args, **options):
        started.append(await open_process(*args, **options))
        return started[-1]

    monkeypatch.setattr(trio.lowlevel, "open_process", recording)
    launcher = Launcher(trio.CapacityLimiter(1))
    descriptors = len(os.listdir("/dev/fd"))
    for steps in [*range(10), *range(10, 200, 20)]:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: sh("sleep 1000", launcher=launcher))
            for _ in range(steps):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert all(process.returncode is not None for process in started)
        assert launcher.slots.borrowed_tokens == 0
    assert started
    assert len(os.listdir("/dev/fd")) <= descriptors


@pytest.mark.parametrize(
    ("script", "code", "words"),
    [
        ("echo broken >&2; exit 7", "program-failed", "agent exited with status 7: broken"),
        ("kill -9 $$", "program-failed", "killed by SIGKILL"),
        ("yes", "output-too-large", "more than 4,194,304 bytes"),
    ],
)
async def test_a_failure_names_its_cause(script, code, words):
    with pytest.raises(BackendError, match=words) as raised:
        await sh(script)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("no-such-program", "not found on PATH"),
        ("./plain", "not executable"),
        ("./orphan", "interpreter"),
    ],
)
async def test_a_program_that_cannot_start_says_why(tmp_path, name, words):
    (tmp_path / "plain").write_text("")
    (tmp_path / "orphan").write_text("#!/no/such/interpreter\n")
    (tmp_path / "orphan").chmod(0o755)
    with pytest.raises(BackendError, match=words):
        await run_program([name], env=ENV, cwd=tmp_path, label="agent")


async def test_standard_error_is_logged_visibly_without_secrets_and_within_bounds(caplog):
    script = r"printf '\033[2J %s\n' $MY_KEY >&2; seq 100000 >&2; printf last >&2"
    completed = await sh(script, env=ENV | {"MY_KEY": "sk-0123456789"})
    assert caplog.messages[0] == r"agent: \x1b[2J [secret]"
    assert caplog.records[0].levelno == logging.WARNING
    assert len(caplog.messages) == 201
    assert completed.stderr_tail.endswith("100000\nlast")


async def test_a_wrapper_replaces_the_program_and_outlasts_it():
    slots, seen = trio.CapacityLimiter(1), []

    @asynccontextmanager
    async def wrapper(program):
        seen.append(slots.borrowed_tokens)
        yield attrs.evolve(program, argv=("env", "WRAPPED=yes", *program.argv))
        seen.append("left")

    assert (await sh("echo $WRAPPED", launcher=Launcher(slots, wrapper))).stdout == b"yes\n"
    assert seen == [1, "left"]


async def test_an_error_in_the_block_arrives_unwrapped():
    with pytest.raises(KeyError):
        async with open_program(["cat"], env=ENV, label="worker") as worker:
            await worker.send(b"one\ntwo\n")
            assert [await worker.receive_line() for _ in "12"] == [b"one\n", b"two\n"]
            raise KeyError
    assert worker.completed().returncode == -signal.SIGKILL
