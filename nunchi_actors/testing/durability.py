"""The invariants about the journal: it is durable in time, and true to what happened."""

import json
from collections import defaultdict
from contextlib import closing

from nunchi_actors.contract import seconds_of
from nunchi_actors.journal import Reader
from nunchi_actors.journal.sqlite import SqliteArchive, all_rows
from nunchi_actors.journal.store import EffectRow, EventRow, GrantRow, TurnRow

from .history import EPOCH, ROUNDING_SECONDS, History, Problems, SeenEffect
from .memory import Database, MemoryStore, opened


def intents_come_first(history: History) -> Problems:
    """As an effect begins, its intent, its trigger and any authority for it are durable."""
    for effect in history.effects:
        with opened(effect.image) as database:
            yield from _not_durable(effect, database)


def _not_durable(effect: SeenEffect, database: Database) -> Problems:
    name, archive = effect.request_id, SqliteArchive(database)
    turn, row = (archive.turn(name), archive.effect(name)) if name else (None, None)
    if turn is None or row is None or row.status is not None:
        yield f"effect before intent: {name} had no durable, open intent"
        return
    intent = json.loads(row.action)
    if any(intent.get(key) != value for key, value in effect.action.items()):
        yield f"wrong effect: {name} intended {intent}"
    if not list(archive.events(turn.agent, turn.room, turn.trigger_event_id)):
        yield f"effect before event: the trigger of {name} was not durable"
    if "capability" in effect.action:
        records = Reader(archive, is_running=True).authorization(name)
        expiries = [seconds_of(r["expires_at"]) for r in records if r.get("outcome") == "ALLOW"]
        if not any(at and EPOCH + effect.seconds < at + ROUNDING_SECONDS for at in expiries):
            yield f"effect without authority: {name} had no durable ALLOW that was in force"
        grants = {
            (g.agent, g.room, g.origin_event_id, g.status) for g in all_rows(database, GrantRow)
        }
        if (*effect.key, intent["origin_event_id"], "unknown") not in grants:
            yield f"effect without authority: {name} had not consumed its grant"


def results_are_true(history: History, database: Database) -> Problems:
    """The journal says what the witness saw, and what subscribers were told."""
    statuses = _statuses(database)
    outcomes = {turn.request_id: turn.outcome for turn in all_rows(database, TurnRow)}
    seen = {effect.request_id: effect.status for effect in history.effects}
    for name, turn in history.turns.items():
        truth = seen.get(name, "aborted" if turn.has_intent else None)
        if statuses.get(name) != truth:
            yield f"untrue result: the effect of {name} was {truth}, not {statuses.get(name)}"
        if name in seen and turn.outcome != truth:
            yield f"untrue result: {name} ended as {turn.outcome}, and its effect was {truth}"
        if turn.outcome is None or outcomes.get(name) != turn.outcome:
            yield f"untrue result: {name} ended as {turn.outcome}, stored as {outcomes.get(name)}"
        if any(ending.record.outcome != "awaiting-approval" for ending in turn.endings[:-1]):
            yield f"untrue result: {name} ended more than once"


def grants_follow_effects(database: Database) -> Problems:
    """A grant's status decides whether its operation may be tried again."""
    statuses: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    archive = SqliteArchive(database)
    for effect in all_rows(database, EffectRow):
        intent = json.loads(effect.action)
        if "capability" in intent and (turn := archive.turn(effect.request_id)):
            statuses[turn.agent, turn.room, intent["origin_event_id"]].add(
                effect.status or "unknown"
            )
    for grant in all_rows(database, GrantRow):
        origin, status = grant.origin_event_id, grant.status
        if (truths := statuses[grant.agent, grant.room, origin]) and status not in truths:
            yield f"untrue result: the grant for {origin} is {status}, not {min(truths)}"


def events_are_kept(history: History, database: Database) -> Problems:
    """Every event that a room accepted is stored."""
    stored = {(event.agent, event.room, event.id) for event in all_rows(database, EventRow)}
    for key, event_id in history.observed:
        if (*key, event_id) not in stored:
            yield f"lost event: {event_id} of {key} was accepted and not stored"


def journal_verifies(database: Database) -> Problems:
    """`verify` passes, which includes `contract.check` on each turn's records."""
    verification = Reader(SqliteArchive(database), is_running=False).verify()
    return (f"journal: {problem}" for problem in verification.problems)


def recovery_works(history: History, moment: int, image: bytes) -> Problems:
    """A restart from this image knows of every effect that had begun, and leaves nothing open."""
    with closing(MemoryStore(image)) as store:
        statuses = _statuses(store.database)
        for effect in history.effects:
            status = statuses.get(effect.request_id)
            if effect.began < moment and status not in ("unknown", effect.status):
                yield f"the effect of {effect.request_id} had begun, and is recorded as {status}"
        for turn in all_rows(store.database, TurnRow):
            if turn.outcome in (None, "awaiting-approval"):
                yield f"{turn.request_id} is still open"
        yield from journal_verifies(store.database)


def _statuses(database: Database) -> dict[str | None, str | None]:
    return {effect.request_id: effect.status for effect in all_rows(database, EffectRow)}
