"""Slips that a user of the test kit makes must not pass, nor hide how to replay them."""

from contextlib import nullcontext

import pytest

from nunchi_actors.testing import (
    Platform,
    ScriptedTransport,
    Violation,
    check_transport,
    replay,
    scripted_agent,
    sweep,
)


def test_a_message_to_a_transport_that_was_never_attached_is_not_dropped():
    async def scenario(world):
        await ScriptedTransport(scripted_agent()).say("ops", "m1")

    with pytest.raises(Violation, match=r"world\.runtime\.attach"):
        replay(scenario)


def test_a_misspelt_answer_is_not_taken_for_acceptance():
    async def scenario(world):
        chat = ScriptedTransport(scripted_agent())
        chat.answers.append("refused")
        await world.runtime.attach(chat)
        await chat.say("ops", "m1")

    with pytest.raises(Violation, match="'refused' is not one of accept, refuse, lose-"):
        replay(scenario)


def test_a_failure_of_pytests_own_names_the_run_too():
    """It is no `Exception`, and `pytest.raises` fails with it as well."""

    async def scenario(world):
        chat = ScriptedTransport(scripted_agent())
        world.invariant(lambda: len(chat.posts) == 2 or pytest.fail("a post is missing"))
        await world.runtime.attach(chat)
        await chat.say("ops", "m1")

    with pytest.raises(pytest.fail.Exception) as caught:
        sweep(scenario, faults="cancel", seeds=1)
    [note] = caught.value.__notes__
    assert note.startswith("replay(scenario, seed=0, fault='cancel', step=")
    assert "FAULT cancel" in note


def test_one_check_can_be_named_as_one_fault_can():
    with pytest.raises(Violation, match=r"replay\(posts_once"):
        check_transport(lambda: nullcontext(Platform()), checks="posts_once")


def test_a_test_frameworks_failure_in_a_back_end_is_not_taken_for_the_back_ends():
    async def doubting(turn):
        pytest.fail("it should not have been asked")

    async def scenario(world):
        await world.runtime.attach(chat := ScriptedTransport(scripted_agent(doubting)))
        await chat.say("ops", "m1")

    with pytest.raises(pytest.fail.Exception, match="should not have been asked"):
        replay(scenario)
