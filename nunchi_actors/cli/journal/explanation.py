"""The words of `why`: for each agent and room, what became of the event, and then each turn."""

from collections.abc import Iterable, Iterator, Sequence

from nunchi_actors.cli.output import Fact, labelled
from nunchi_actors.cli.phrases import moment
from nunchi_actors.journal import Audit, Explanation, Reader, StoredEvent, TurnStory

from .turn_facts import event_phrase, turn_facts

_AUDITS = {
    "duplicate": "delivered again, and skipped as a duplicate",
    "own-event": "the agent's own event: kept as context, and never a reason to wake",
    "context-only": "kept as context only, so it started no turn",
    "refused": "not accepted",
    "edit": "its text was changed",
    "delete": "it was deleted, and its text forgotten",
}


def explanation_lines(id: str, found: Explanation, reader: Reader) -> Iterator[str]:
    seats = [(item.agent, item.room) for item in found.events]
    seats += [(item.agent, item.room) for item in found.audits]
    seats += [(story.turn.agent, story.turn.room) for story in found.turns]
    blocks: list[Iterable[str]] = []
    for seat in dict.fromkeys(seats):
        event = next((e for e in found.events if (e.agent, e.room) == seat), None)
        audits = [a for a in found.audits if (a.agent, a.room) == seat]
        stories = [s for s in found.turns if (s.turn.agent, s.turn.room) == seat]
        facts = list(_event_facts(id, event, audits, stories))
        if event and not stories and all(audit.kind in ("duplicate", "edit") for audit in audits):
            facts.append(("no turn", _why_unjudged(event, reader)))
        if facts:
            blocks.append(labelled(f"Event {id}, as {seat[0]} in {seat[1]} saw it", facts))
        for story in stories:
            heading = f"Turn of {seat[0]} in {seat[1]}: {story.turn.outcome}"
            blocks.append(labelled(heading, turn_facts(story)))
    for number, block in enumerate(blocks):
        yield from [""] if number else []
        yield from block


def _event_facts(
    id: str, event: StoredEvent | None, audits: Sequence[Audit], stories: Sequence[TurnStory]
) -> Iterator[Fact]:
    is_trigger = any(story.turn.trigger_event_id == id for story in stories)
    if event and (audits or not is_trigger):
        yield "event", event_phrase(event)
        yield "received", moment(event.received_at)
    for audit in audits:
        phrase = ": ".join(filter(None, (_AUDITS.get(audit.kind), audit.detail)))
        yield audit.kind, f"{phrase} ({moment(audit.at)})"
    if event and stories and not is_trigger:
        trigger = stories[0].turn.trigger_event_id
        yield "coalesced", f"it had no turn of its own, and was judged together with {trigger}"


def _why_unjudged(event: StoredEvent, reader: Reader) -> str:
    for turn in reader.turns(agent=event.agent, room=event.room):
        if turn.started_at < event.received_at:
            continue
        [story] = reader.explain(turn.request_id).turns
        if story.trigger and story.trigger.received_at < event.received_at:
            continue
        next_turn = f"the next turn, on {turn.trigger_event_id},"
        if event.id in story.receipts[0]["body"]["included_event_ids"]:
            return f"a stop or a restart came first, and {next_turn} saw it as context"
        return f"{next_turn} had no room for it in its snapshot (see snapshot_events)"
    return (
        "none has ended since. One may be running, or waiting for quiet or out a back-off;"
        " otherwise a stop or a restart came first"
    )
