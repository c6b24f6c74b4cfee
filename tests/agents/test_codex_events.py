"""Output that the pinned Codex does not give, but another version might."""

import json

import pytest

from nunchi_actors.errors import BackendError
from nunchi_actors.participants.codex.driver import Thread, read_events
from nunchi_actors.ports import Usage
from nunchi_actors.processes import Completed
from tests.agents.bench import turn_for

STARTED = {"type": "thread.started", "thread_id": "t1"}
SAID = {"type": "item.completed", "item": {"type": "agent_message", "text": "the answer"}}
DONE = {"type": "turn.completed", "usage": {"input_tokens": 30, "output_tokens": 3}}


def read(bench, events, parent=None, spent=None):
    program = bench.participant("codex", executable="./unused").driver.program
    output = "a banner\n" + "".join(f"{json.dumps(event)}\n" for event in events)
    spend = ([] if spent is None else spent).append
    return read_events(Completed(0, output.encode(), ""), parent, program, spend)


@pytest.mark.parametrize(
    ("events", "code"),
    [
        ([STARTED | {"thread_id": "silently-new"}, SAID, DONE], "unattested-session"),
        ([SAID, DONE], "unattested-session"),
        ([STARTED, SAID], "program-failed"),
        ([STARTED, SAID, {"type": "turn.failed", "error": 7}, DONE], "program-failed"),
        ([STARTED, SAID | {"item": {"type": "command_execution"}}, SAID, DONE], "tool-used"),
        ([{"type": "error", "message": "ran out of room in the context window"}], "session-lost"),
    ],
)
def test_only_a_completed_turn_of_the_same_thread_counts(bench, events, code):
    with pytest.raises(BackendError) as caught:
        read(bench, events, Thread("t1", Usage()))
    assert caught.value.code == code


def test_a_passing_error_does_not_spoil_the_turn_and_only_its_own_tokens_count(bench):
    spent = []
    events = [STARTED, {"type": "error", "message": "Reconnecting"}, SAID, DONE]
    result = read(bench, events, Thread("t1", Usage(20, 1)), spent)
    assert result == (Thread("t1", Usage(30, 3)), "the answer")
    assert spent == [Usage(10, 2)]


async def test_without_a_catalog_to_strip_codex_is_not_asked(bench):
    executable = bench.script(f'#!/bin/sh\necho "$1" >> {bench.directory}/commands\n')
    with pytest.raises(BackendError, match="program-unsupported"):
        await bench.participant("codex", executable=executable)(turn_for())
    assert (bench.directory / "commands").read_text() == "debug\n"
