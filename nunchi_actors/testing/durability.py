"""The invariants about the journal: it is durable in time, and true to what happened."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing

from nunchi_actors.contract import seconds_of
from nunchi_actors.journal import Reader

from .history import EPOCH, ROUNDING_SECONDS, History, Problems, SeenEffect
from .memory import MemoryStore, opened


def intents_come_first(history: History) -> Problems:
    """As an effect begins, its intent, its trigger and any authority for it are durable."""
    for effect in history.effects:
        with opened(effect.image) as database:
            yield from _not_durable(effect, database)


def _not_durable(effect: SeenEffect, database: sqlite3.Connection) -> Problems:
    name = effect.request_id
    row = database.execute(
        "SELECT action, EXISTS (SELECT 1 FROM events WHERE (agent, room, id) ="
        " (turns.agent, turns.room, trigger_event_id))"
        " FROM effects JOIN turns USING (request_id) WHERE request_id = ? AND status IS NULL",
        (name,),
    ).fetchone()
    if row is None:
        yield f"effect before intent: {name} had no durable, open intent"
        return
    intent = json.loads(row[0])
    if any(intent.get(key) != value for key, value in effect.action.items()):
        yield f"wrong effect: {name} intended {intent}"
    if not row[1]:
        yield f"effect before event: the trigger of {name} was not durable"
    if "capability" in effect.action:
        records = Reader(database, is_running=True).authorization(name)
        expiries = [seconds_of(r["expires_at"]) for r in records if r.get("outcome") == "ALLOW"]
        if not any(at and EPOCH + effect.seconds < at + ROUNDING_SECONDS for at in expiries):
            yield f"effect without authority: {name} had no durable ALLOW that was in force"
        if not database.execute(
            "SELECT 1 FROM grants WHERE (agent, room, origin_event_id, status) = (?, ?, ?, ?)",
            (*effect.key, intent["origin_event_id"], "unknown"),
        ).fetchone():
            yield f"effect without authority: {name} had not consumed its grant"


def results_are_true(history: History, database: sqlite3.Connection) -> Problems:
    """The journal says what the witness saw, and what subscribers were told."""
    statuses = dict(database.execute("SELECT request_id, status FROM effects"))
    outcomes = dict(database.execute("SELECT request_id, outcome FROM turns"))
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


def grants_follow_effects(database: sqlite3.Connection) -> Problems:
    """A grant's status decides whether its operation may be tried again."""
    statuses: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    for agent, room, action, status in database.execute(
        "SELECT agent, room, action, status FROM effects JOIN turns USING (request_id)"
    ):
        if "capability" in (intent := json.loads(action)):
            statuses[agent, room, intent["origin_event_id"]].add(status or "unknown")
    for agent, room, origin, status in database.execute(
        "SELECT agent, room, origin_event_id, status FROM grants"
    ):
        if (truths := statuses[agent, room, origin]) and status not in truths:
            yield f"untrue result: the grant for {origin} is {status}, not {min(truths)}"


def events_are_kept(history: History, database: sqlite3.Connection) -> Problems:
    stored = set(database.execute("SELECT agent, room, id FROM events"))
    for key, event_id in history.observed:
        if (*key, event_id) not in stored:
            yield f"lost event: {event_id} of {key} was accepted and not stored"


def journal_verifies(database: sqlite3.Connection) -> Problems:
    """This includes `contract.check` on each turn's receipts and authorization records."""
    return (f"journal: {p}" for p in Reader(database, is_running=False).verify().problems)


def recovery_works(history: History, moment: int, image: bytes) -> Problems:
    """A restart from this image knows of every effect that had begun, and leaves nothing open."""
    with closing(MemoryStore(image)) as store:
        statuses = dict(store.database.execute("SELECT request_id, status FROM effects"))
        for effect in history.effects:
            status = statuses.get(effect.request_id)
            if effect.began < moment and status not in ("unknown", effect.status):
                yield f"the effect of {effect.request_id} had begun, and is recorded as {status}"
        for (request_id,) in store.database.execute(
            "SELECT request_id FROM turns WHERE outcome IS NULL"
        ):
            yield f"{request_id} is still open"
        yield from journal_verifies(store.database)
