from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from nunchi_actors.kernel import ActorDown, Mailbox, MailboxFull
from nunchi_actors.supervisors import Child, Supervisor


async def test_a_call_runs_in_the_askers_scopes_and_after_earlier_notes(nursery, autojump_clock):
    box, notes = Mailbox("test", capacity=9), []

    async def handle(batch):
        await trio.sleep(1)
        notes.extend(batch)

    async def answer(_):
        return list(notes), trio.current_effective_deadline()

    await nursery.start(partial(box.serve, answer=answer, handle_batch=handle))
    box.tell("first")
    with trio.move_on_at(50):
        assert await box.ask(None) == (["first"], 50)


async def test_a_crash_grouped_with_a_cancel_goes_to_the_actor_alone():
    box, crashes = Mailbox("test"), []

    async def raises_on_cancel():
        try:
            await trio.sleep_forever()
        finally:
            raise OSError("a bug")

    async def answer(scope):
        async with trio.open_nursery() as inner:
            inner.start_soon(raises_on_cancel)
            scope.cancel()
            await trio.sleep_forever()

    async def actor():
        with pytest.raises(OSError, match="a bug") as crash:
            await box.serve(answer=answer)
        crashes.append(crash)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(actor)
        await wait_all_tasks_blocked()
        with trio.CancelScope() as scope:
            await box.ask(scope)
    assert scope.cancelled_caught
    assert len(crashes) == 1


async def test_notes_outlive_a_crash():
    box, handled = Mailbox("test", capacity=9), []

    async def crashes(batch):
        raise OSError

    async def handles(batch):
        handled.extend(batch)

    box.tell("kept")
    with pytest.raises(OSError):
        await box.serve(handle_batch=crashes)
    await box.give_batch(handles)
    assert handled == ["kept"]


async def test_stopping_joins_the_running_call_and_closing_fails_the_rest():
    box, log = Mailbox("test"), []

    async def answer(_):
        try:
            await trio.sleep_forever()
        finally:
            log.append("unwound")

    async def asks():
        with pytest.raises(ActorDown):
            await box.ask(None)
        log.append("failed")

    async with trio.open_nursery() as askers:
        async with trio.open_nursery() as actor:
            await actor.start(partial(box.serve, answer=answer))
            askers.start_soon(asks)
            askers.start_soon(asks)
            await wait_all_tasks_blocked()
            actor.cancel_scope.cancel()
        assert log[0] == "unwound"
        box.close()
    assert log == ["unwound", "failed", "failed"]


async def test_a_note_that_raises_is_dropped_and_reported(autojump_clock, nursery, caplog):
    box, charges = Mailbox("till"), []

    async def handle(note):
        charges.append(note if isinstance(note, str) else 1 / note)

    supervisor = Supervisor("shop", [Child("till", partial(box.serve, handle=handle))])
    await nursery.start(supervisor.run)
    for note in ("charge", 0, "refund"):
        box.tell(note)
    await trio.sleep(60)
    assert charges == ["charge", "refund"]
    assert supervisor.tree().restarts == 1
    assert "till dropped a note (int) that raised ZeroDivisionError" in caplog.text


async def test_nothing_waits_for_an_actor_that_is_not_coming(autojump_clock):
    box = Mailbox("till", capacity=1)

    async def stall(_):
        await trio.sleep_forever()

    async def fails(wait):
        with trio.fail_after(9), pytest.raises(ActorDown):
            await wait()

    waits = (partial(box.ask, None), box.wait_for_space, box.catch_up)
    await Mailbox("with the default capacity").wait_for_space()
    await fails(waits[0])
    async with trio.open_nursery() as waiters:
        with trio.move_on_after(1):
            async with trio.open_nursery() as nursery:
                run = partial(box.serve, answer=stall, handle=stall)
                await nursery.start(Supervisor("shop", [Child("till", run)]).run)
                box.tell("first")
                box.tell("second", overfill=True)
                for wait in waits:
                    waiters.start_soon(fails, wait)
    for wait in waits:
        await fails(wait)
    with pytest.raises(MailboxFull, match="1 notes"):
        box.tell("third")


@pytest.mark.parametrize(("calls_overlap", "seconds"), [(False, 3), (True, 1)])
async def test_calls_take_turns_unless_they_may_overlap(
    autojump_clock, nursery, calls_overlap, seconds
):
    box = Mailbox("test")
    await nursery.start(partial(box.serve, answer=trio.sleep, calls_overlap=calls_overlap))
    async with trio.open_nursery() as askers:
        for _ in range(3):
            askers.start_soon(box.address.ask, 1)
    assert trio.current_time() == seconds


async def test_a_note_waits_for_the_restart_after_a_call_has_crashed(autojump_clock, nursery):
    box, lives = Mailbox("till"), []

    async def crash_slowly(_):
        await trio.sleep(1)
        raise OSError

    async def run(*, task_status):
        lives.append(taken := [])

        async def handle(note):
            taken.append(note)

        await box.serve(answer=crash_slowly, handle=handle, task_status=task_status)

    async def tell_soon():
        await trio.sleep(0.5)
        box.tell("charge")

    await nursery.start(Supervisor("shop", [Child("till", run)]).run)
    nursery.start_soon(tell_soon)
    with pytest.raises(ActorDown):
        await box.ask(None)
    await trio.sleep(9)
    assert lives == [[], ["charge"]]


async def test_closing_returns_only_notes_that_were_not_begun(autojump_clock, nursery):
    box = Mailbox("till")
    await nursery.start(partial(box.serve, answer=trio.sleep, handle=trio.sleep))
    for seconds in (1, 2, 3):
        box.tell(seconds)
    async with trio.open_nursery() as askers:
        askers.start_soon(box.ask, 0)
        await trio.sleep(0.5)
        assert box.close() == [2, 3]
    assert trio.current_time() == 1
