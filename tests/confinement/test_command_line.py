"""The installed command with a confined participant."""

import json
import signal
import sys

import pytest

from tests.confinement.support import PROBER, address_of, asking, marked
from tests.support.command import Cli, wait_until

CONFIG = """
state_directory = "state"

[[agents]]
id = "vigil"
transport = {{ kind = "stdio" }}
attention = {{ kind = "off" }}
manners = {{ settle_seconds = 0 }}

[agents.participant]
kind = "command"
argv = {argv}
network = "llm_only"
egress_allowlist = ["{allowed}"]
readable = ["."]
"""


@pytest.fixture
def cli(bench):
    cli = Cli(bench.directory)
    argv = json.dumps([sys.executable, PROBER, f"{bench.directory}/mark"])
    cli.configure(CONFIG.format(argv=argv, allowed=address_of(bench.provider)))
    return cli


def line(*steps):
    return {"author": "zoe", "text": asking(*steps)}


@pytest.mark.heavy
def test_why_shows_the_denied_host_and_no_query(bench, cli, other, bubblewrap):
    steps = [("plain", bench.provider.url), ("plain", other.url)]
    done = cli.run("run", lines=[line(*steps, ("read", "nunchi.toml"), ("names", "state"))])
    assert done.rows[0]["text"] == 'did [200, "refused", "refused", "refused"]'
    assert f"denied {address_of(other)}" in done.stderr
    why = cli.run("why").stdout
    assert ["egress-deny", address_of(other)] in [row.split() for row in why.splitlines()]
    assert b"in-the-query" not in (bench.state / "journal.db").read_bytes()
    assert "in-the-query" not in done.stderr + why


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_confined_process_outlives_the_runtime(bench, cli, bubblewrap, number):
    mark = f"{bench.directory}/mark"
    with cli.start("run") as process:
        process.send(line(("detach", mark), ("plain", bench.provider.url), ("sleep", 3600)))
        process.wait_for(lambda: bench.provider.requests)
        # bwrap, process 1, the program and what it detached, which has no arguments in mid-exec.
        process.wait_for(lambda: len(marked(mark)) == 4)
        process.stop(number, expect=None)
    wait_until(lambda: marked(mark) == [])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "install the package bubblewrap"),
        ("#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1", "No permissions"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the platform is the cause")
@pytest.mark.slow
def test_where_confinement_is_unavailable_nothing_starts(bench, cli, script, cause):
    if script:
        bench.script(script, "bin/bwrap")
    env = {"PATH": str(bench.directory / "bin")}
    done = cli.run("run", lines=[line(("direct", bench.provider.url))], env=env, expect=3)
    assert cause in done.stderr
    assert (done.stdout, bench.provider.requests) == ("", [])
    assert cause in cli.run("doctor", env=env, expect=None).stdout
