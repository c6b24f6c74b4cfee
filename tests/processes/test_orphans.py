"""The installed command is killed, and cannot clean up after itself."""

import json
import os
import signal
from contextlib import suppress

import pytest

from tests.agents.seat import members_of
from tests.support.command import Cli, wait_until

CONFIG = """
state_directory = "state"

[[agents]]
id = "vigil"
transport = {{ kind = "stdio" }}
attention = {attention}
participant = {participant}
manners = {{ settle_seconds = 0 }}
"""
ARGV = ["sh", "-c", "read -r question; sleep 3600 & echo $$ > part; mv part group; wait"]
HANGS = f'{{ kind = "command", argv = {json.dumps(ARGV)} }}'


@pytest.mark.parametrize("attention", [HANGS, '{ kind = "off" }'], ids=["attention", "participant"])
def test_no_command_outlives_a_sigkill_of_the_runtime(tmp_path, attention):
    cli = Cli(tmp_path)
    cli.configure(CONFIG.format(attention=attention, participant=HANGS))
    with cli.start("run") as process:
        process.send({"author": "zoe", "text": "hi"})
        [written] = process.wait_for(lambda: list(tmp_path.rglob("group")))
        group = int(written.read_text())
        assert members_of({group})
        process.stop(signal.SIGKILL, expect=-signal.SIGKILL)
    try:
        wait_until(lambda: not members_of({group}))
    except BaseException:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
        raise
