"""The sweep is worth what it catches. Each variant is the real core with one thing changed."""

import inspect
import textwrap
from contextlib import suppress

import pytest
import trio
from attrs import evolve

from nunchi_actors.actors import executor_ledger as ledgers
from nunchi_actors.actors.executor import Executor
from nunchi_actors.actors.executor_authority import Authority
from nunchi_actors.actors.host import Host
from nunchi_actors.actors.messages import Send
from nunchi_actors.actors.participant_session import SessionHold
from nunchi_actors.errors import JournalError
from nunchi_actors.journal.sqlite import store
from nunchi_actors.kernel import Mailbox, effects
from nunchi_actors.kernel.work import Work
from nunchi_actors.rules import news
from nunchi_actors.runtime.commons import Commons
from nunchi_actors.supervisors.room import RoomTree
from nunchi_actors.supervisors.runtime import runtime_tree
from nunchi_actors.testing import FAULTS, Violation, replay, sweep

from . import scenarios
from .scenarios import post


@pytest.fixture
def mutate(monkeypatch):
    """Recompile a function in place, with a piece of its source replaced."""

    def replace(function, old, new):
        source = inspect.getsource(function)
        assert source.count(old) == 1, f"{function.__qualname__} has changed: update the variant"
        defined = {}
        exec(textwrap.dedent(source.replace(old, new)), function.__globals__, defined)
        monkeypatch.setattr(function, "__code__", defined[function.__name__].__code__)

    return replace


def caught(scenario, fault, problem, *, since="intent is queued"):
    """Sweep one fault, from the first line of the trace that holds `since`, to save time."""
    whole = FAULTS[fault]

    def occasion(world):
        has_begun = any(since in line.text for line in world.history.trace)
        return whole.occasion(world) if has_begun else None

    with pytest.raises(Violation) as raised:
        sweep(scenario, faults=[evolve(whole, occasion=occasion)], seeds=3)
    run = raised.value.run
    assert any(problem in each for each in run.problems), run
    assert run.fault == fault, "it should have taken the fault to show this"
    with pytest.raises(Violation) as again:
        replay(scenario, seed=run.seed, fault=fault, step=run.step)
    assert str(again.value) == str(raised.value)


def test_no_shield_around_the_effect(mutate):
    mutate(effects.perform, "GRACE_SECONDS, shield=True", "GRACE_SECONDS")
    caught(post, "cancel", "interrupted effect")


def test_a_relayed_cancel(monkeypatch):
    """The obvious design: the handler has a scope of its own, which the asker cancels in turn."""
    ask = Mailbox.ask

    async def relay(mailbox, message):
        if not isinstance(message, Send):
            return await ask(mailbox, message)
        scope, done, replies = trio.CancelScope(shield=True), trio.Event(), []

        async def handle():
            with scope:
                replies.append(await ask(mailbox, message))
            done.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(handle)
            try:
                await done.wait()
            finally:
                scope.cancel()
        return replies[0]

    monkeypatch.setattr(Mailbox, "ask", relay)
    caught(post, "cancel", "effect after cancel")


@pytest.mark.parametrize("weaker", ["checkpoint", "checkpoint_if_cancelled"])
def test_a_plain_checkpoint_as_the_commit_point(monkeypatch, weaker):
    monkeypatch.setattr(effects, "commit_point", getattr(trio.lowlevel, weaker))
    caught(post, "deadline", "effect after deadline")


def test_no_commit_point_after_the_intent(mutate):
    mutate(effects.perform, "recheck()\n        await commit_point()", "recheck()")
    caught(post, "cancel", "effect after cancel")


def test_the_effect_before_the_intent_is_durable(mutate):
    mutate(ledgers.EffectLedger.intend, "await turn.log.journal.flush()", "pass")
    with pytest.raises(Violation, match="effect before intent"):
        sweep(post)


def test_a_failed_intent_is_ignored(monkeypatch):
    intend = ledgers.EffectLedger.intend

    async def hopeful(ledger):
        with suppress(JournalError):
            await intend(ledger)

    monkeypatch.setattr(ledgers.EffectLedger, "intend", hopeful)
    caught(post, "journal-commit", "effect before intent")


def test_an_aborted_intent_is_left_open(mutate):
    mutate(effects.perform, "ledger.abort()", "pass")
    caught(post, "cancel", "untrue result")


def test_a_send_that_timed_out_counts_as_failed(mutate):
    mutate(ledgers._delivery, '"unknown", detail="no ack', '"failed", detail="no ack')
    caught(post, "suspend", "untrue result")


def test_a_doubtful_send_is_tried_again(mutate):
    once = "return await attempt(lambda: self._outlet().send(effect))"
    twice = (
        "first = await attempt(lambda: self._outlet().send(effect)); "
        "return first if first.status != 'unknown' else await self._outlet().send(effect)"
    )
    mutate(Executor._send, once, twice)
    caught(post, "transport-loss", "repeated effect")


def test_transports_stop_together_with_the_rooms(mutate):
    mutate(runtime_tree, "services.run)", "services.run, shielded=False)")
    caught(post, "shutdown", "stop order")


def test_the_journal_stops_together_with_the_rooms(mutate):
    mutate(runtime_tree, "journal.serve)", "journal.serve, shielded=False)")
    caught(post, "shutdown", "untrue result")


def test_an_ancestor_of_the_hosts_is_shielded(mutate):
    mutate(runtime_tree, "rooms.run, shielded=False)", "rooms.run)")
    caught(post, "shutdown", "effect after cancel")


def test_a_cancel_misses_what_is_queued(monkeypatch):
    def cancel_running_work(tree, **_):
        for ticket in tree.work._tickets:
            if ticket.event_ids:
                ticket.scope.cancel()

    monkeypatch.setattr(RoomTree, "cancel", cancel_running_work)
    caught(post, "cancel", "effect after cancel", since="observed")


def test_a_cancel_reaches_the_neighbours(mutate):
    mutate(Commons.cancel, "matching(agent, room)", "matching()")
    caught(post, "cancel", "cancelled without cause", since="attention begins")


def test_queued_events_are_dropped_at_shutdown(mutate):
    mutate(RoomTree.finish, "if self.boxes.observation.queued:", "if False:")
    caught(post, "shutdown", "lost event", since="observed")


def test_a_fork_is_pinned_before_the_commit_point(mutate):
    pin = "self._fork = evolve(self._fork, shown_event_ids=shown)"
    mutate(SessionHold.was_shown, pin, f"{pin}; self._log.pin(Pin(self._fork, self._began_at))")
    with pytest.raises(Violation, match="session without commit"):
        sweep(scenarios.sessions)


def test_silence_has_no_commit_point(mutate):
    mutate(effects.commit, "    await commit_point()\n", "")
    caught(scenarios.sessions, "deadline", "session without commit", since="m2 is observed")


def test_staged_state_is_released_only_on_success(mutate):
    mutate(
        Authority.authorize, "with lent_stack() as until_here:", "for until_here in [ExitStack()]:"
    )
    caught(scenarios.denied, "cancel", "leak", since="staged state begins")


def test_authority_is_not_checked_again(mutate):
    mutate(effects.perform, "        recheck()\n", "")
    with pytest.raises(Violation, match="nothing_booked"):
        sweep(scenarios.revoked)


def test_a_grant_is_consumed_only_with_the_result(mutate):
    mutate(ledgers.EffectLedger.intend, '*self._grant("unknown"), ', "*(), ")
    with pytest.raises(Violation, match="had not consumed its grant"):
        replay(scenarios.allowed)


def test_the_grant_of_an_aborted_intent_stays_in_doubt(mutate):
    mutate(ledgers.EffectLedger.abort, ', *self._grant("aborted")', "")
    with pytest.raises(Violation, match="the grant for m1 is unknown"):
        replay(scenarios.revoked)


def test_a_cancelled_ticket_is_never_released(mutate):
    mutate(Work._release, "if ticket not in self._tickets:", "if ticket.scope.cancel_called:")
    caught(post, "cancel", "hang")


def test_a_restart_leaves_intents_open(monkeypatch):
    monkeypatch.setattr(store, "recover", lambda database: None)
    caught(post, "power-cut", "after a power cut")


def test_an_edit_leaves_its_proposal_waiting(monkeypatch):
    monkeypatch.setattr(Work, "cancel_misquoted", lambda *_: None)
    with pytest.raises(Violation, match="nothing_booked"):
        replay(scenarios.origin_edited)


def test_the_turn_after_a_delete_gets_its_ticket_late(monkeypatch):
    """Only a ticket that a stop reaches may start the turn that follows a delete."""
    monkeypatch.setitem(news._TRANSITIONS, "stopped", lambda state, _: state)
    close = Host._close

    def close_with_a_late_ticket(host, turn, ending, following):
        following.release()
        close(host, turn, ending, host._work.issue())

    monkeypatch.setattr(Host, "_close", close_with_a_late_ticket)
    caught(scenarios.deleted_beside_other_news, "cancel", "effect after cancel", since="delete")


def test_an_aborted_intent_keeps_its_note(mutate):
    mutate(ledgers.EffectLedger.abort, "*undoing, ", "")
    caught(scenarios.keeping_its_word, "cancel", "memos_are_true")
