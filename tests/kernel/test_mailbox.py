from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from nunchi_actors.kernel import ActorDown, Mailbox


async def test_a_call_runs_in_the_askers_scopes_and_after_earlier_notes(nursery, autojump_clock):
    box, notes = Mailbox("test", capacity=9), []

    async def handle(batch):
        await trio.sleep(1)
        notes.extend(batch)

    async def answer(_):
        return list(notes), trio.current_effective_deadline()

    await nursery.start(partial(box.serve, answer=answer, handle=handle))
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
        await box.serve(handle=crashes)
    await box.handle_batch(handles)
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
