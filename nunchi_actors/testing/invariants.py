"""What must hold after every run, whatever struck it. Each yields the ways in which it does not."""

import inspect
from collections import Counter

from nunchi_actors.actors.messages import EDITED
from nunchi_actors.errors import describe
from nunchi_actors.journal.sqlite import all_rows
from nunchi_actors.journal.store import AuditRow

from . import durability
from .history import ROUNDING_SECONDS, History, Problems, SeenTurn, Stop
from .memory import Database, opened
from .world import Invariant, World


def check_invariants(world: World) -> None:
    """Call it once the runtime has closed. It adds to the history's problems."""
    history = world.history
    if history.test_failure:
        raise history.test_failure
    problems = [
        *cancels_hold(history),
        *cancels_have_causes(history),
        *durability.intents_come_first(history),
        *effects_happen_once(history),
        *sessions_follow_commits(history),
        *nothing_leaks(history),
    ]
    with opened(world.store.image) as database:
        problems += durability.results_are_true(history, database)
        problems += durability.grants_follow_effects(database)
        problems += durability.events_are_kept(history, database)
        problems += news_was_judged(history, database)
        problems += durability.journal_verifies(database)
    for moment, image in world.power_cuts:
        found = durability.recovery_works(history, moment, image)
        problems += (f"after a power cut: {problem}" for problem in found)
    for invariant in world.invariants:
        name = getattr(invariant, "__name__", "invariant")
        problems += (f"{name}: {problem}" for problem in _users_own_holds(invariant))
    history.problems += problems


def _users_own_holds(invariant: Invariant) -> Problems:
    try:
        verdict = invariant()
    except Exception as error:
        yield describe(error)
        return
    if verdict is False:
        yield "returned False"
    elif inspect.iscoroutine(verdict):
        verdict.close()
        yield "an invariant cannot be async"


def cancels_hold(history: History) -> Problems:
    """Nothing commits after a cancel or a deadline that covers it."""
    for turn in history.turns.values():
        if turn.committed and (stop := _stop_before(history, turn, turn.committed)):
            yield f"effect after cancel: {turn.request_id} committed after `{stop.why}`"
    for effect in history.effects:
        seen = history.turns.get(effect.request_id or "")
        if seen and not any(ending.moment < effect.began for ending in seen.endings):
            if effect.seconds > seen.deadline + ROUNDING_SECONDS:
                yield f"effect after deadline: {effect.request_id} committed too late"
        elif seen and seen.endings[0].record.outcome != "awaiting-approval":
            yield f"effect after the turn: {effect.request_id} had already ended"
        cited = {effect.action.get(key) for key in ("origin_event_id", "target_event_id")} - {None}
        for stop in history.stops:
            if stop.event_id in cited and stop.covers(effect.key) and stop.moment < effect.began:
                yield f"effect after delete: {effect.request_id} cites {stop.event_id}"
        if effect.was_interrupted:
            yield f"interrupted effect: that of {effect.request_id} was cancelled in its own time"


def _stop_before(history: History, turn: SeenTurn, moment: int) -> Stop | None:
    trigger = (turn.key, turn.trigger_event_id)
    observed = history.observed.get(trigger) or min(
        history.edited.get(trigger, turn.began), turn.began
    )
    for stop in history.stops:
        is_between = (stop.is_final or observed < stop.moment) and stop.moment < moment
        if is_between and stop.covers(turn.key) and stop.event_id in (None, turn.trigger_event_id):
            return stop
    return None


def cancels_have_causes(history: History) -> Problems:
    """A fault in one room leaves the others alone, and a cancel spares what comes after it."""
    for turn in history.turns.values():
        if turn.outcome == "cancelled" and turn.key not in history.disturbed:
            ended = turn.endings[-1].moment
            is_closing = any(stop.is_final for stop in history.stops if stop.moment < ended)
            was_edited = turn.endings[-1].record.detail == EDITED and turn.key in history.editing
            is_excused = is_closing or was_edited or history.is_doomed
            if not (is_excused or _stop_before(history, turn, ended)):
                yield f"cancelled without cause: {turn.request_id} of {turn.key}"


def news_was_judged(history: History, database: Database) -> Problems:
    """By the time the rooms rested, each one's newest event had a turn, or a reason why not."""
    rested = history.rested
    excused = {(row.agent, row.room, row.event_id) for row in all_rows(database, AuditRow)}
    for turn in history.turns.values():
        if turn.endings and turn.began <= rested:
            record = turn.endings[-1].record
            excused |= {(*turn.key, id) for id in (record.trigger_event_id, *record.new_event_ids)}
    newest = {key: (id, at) for (key, id), at in history.observed.items() if at <= rested}
    for key, (event_id, moment) in newest.items():
        was_stopped = any(s.covers(key) and moment < s.moment <= rested for s in history.stops)
        if not (was_stopped or key in history.disturbed or (*key, event_id) in excused):
            yield f"unheard: {event_id} of {key} had no turn"


def effects_happen_once(history: History) -> Problems:
    """One effect for each turn, and one post for each trigger."""
    for request_id, count in Counter(effect.request_id for effect in history.effects).items():
        if count > 1:
            yield f"repeated effect: {request_id} had {count}"
    posters = {effect.request_id for effect in history.effects if "capability" not in effect.action}
    turns = (turn for turn in history.turns.values() if turn.request_id in posters)
    for (key, trigger), count in Counter((t.key, t.trigger_event_id) for t in turns).items():
        if count > 1:
            yield f"repeated effect: {key} answered {trigger} {count} times"


def nothing_leaks(history: History) -> Problems:
    for span in history.spans:
        if span.ended_at_step is None:
            yield f"leak: {span.name} outlived the runtime"
        elif span.turn and span.turn.endings and span.ended_at_step > span.turn.endings[-1].step:
            yield f"leak: {span.name} outlived its turn"


def sessions_follow_commits(history: History) -> Problems:
    """A fork is pinned only once its turn has committed: after its effect, or in place of one."""
    for session_id, moment in history.pins.items():
        turn = history.turns.get(history.forks.get(session_id, ""))
        if turn is None or any(
            effect.request_id == turn.request_id and effect.began < moment
            for effect in history.effects
        ):
            continue
        is_late = history.trace[moment - 1].seconds > turn.deadline + ROUNDING_SECONDS
        if is_late or _stop_before(history, turn, moment) or not _needs_no_effect(turn):
            yield f"session without commit: {session_id} was pinned by {turn.request_id}"


def _needs_no_effect(turn: SeenTurn) -> bool:
    first = turn.endings[0].record if turn.endings else None
    if first and first.outcome in ("cancelled", "timed-out", "error"):
        # A proposal that is to wait commits by pinning, and can be cancelled the moment after.
        return first.action_kind == "privileged" and not turn.has_intent
    return first is not None and first.outcome in ("silent", "denied", "awaiting-approval")
