"""The record of one turn. Each stage writes its own part; the first outcome settled stands."""

from collections.abc import Sequence
from typing import Any, Literal

import trio

from nunchi_actors.contract import (
    AuthorizationRecord,
    Receipt,
    TransportBody,
    TransportReceipt,
    dump,
    to_json,
)
from nunchi_actors.ports import Action, Delivery, Usage, action_document
from nunchi_actors.rules.snapshot import View
from nunchi_actors.rules.text import storable

from .records import Outcome, TurnRecord
from .room_log import RoomLog, detail_of
from .store import AuthorizationRow, EffectRow, ReceiptRow, Row, TurnRow

Stage = Literal["attention", "participant"]
MAX_NOTES = 256
_MAX_TOKENS = 2**53  # The largest count that every reader of JSON holds exactly.


class TurnLog:
    def __init__(self, room: RoomLog) -> None:
        self.room = room
        self.request_id = room.clock.new_id()
        self.trigger_event_id: str | None = None  # Until it is set, there is no turn to record.
        self.outcome: Outcome | None = None
        self.detail = ""
        self.measures: dict[str, Any] = {}  # The optional fields of `TurnRecord`.
        self._started_at = room.clock.now()
        self._started = trio.current_time()
        self._saw_back_to = 0.0
        self._notes = 0

    def begin(self, view: View, receipt: Receipt) -> None:
        self.trigger_event_id = view.trigger_event_id
        self._saw_back_to = view.oldest_received_at
        self.measures["new_event_ids"] = view.new_event_ids
        self.room.journal.write(self._turn(), self._receipt(receipt))

    def receipt(self, receipt: Receipt) -> None:
        self.room.journal.write(self._receipt(receipt))

    def note(self, kind: str, detail: str) -> None:
        self._notes += 1
        if self._notes <= MAX_NOTES:
            self.room.audit(kind, detail, request_id=self.request_id)

    def spend(self, stage: Stage, usage: Usage) -> None:
        for side, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            if tokens:
                name = f"{stage}_{side}_tokens"
                total = self.measures.get(name, 0) + max(0, int(tokens))
                self.measures[name] = min(total, _MAX_TOKENS)

    def add_time(self, stage: Stage, began: float) -> None:
        """Count the time since `began`, on trio's clock, towards a stage."""
        name, milliseconds = f"{stage}_ms", (trio.current_time() - began) * 1000
        self.measures[name] = round(self.measures.get(name, 0) + milliseconds, 1)

    def mark_commit_point(self) -> None:
        self.measures["committed_at_ms"] = self._elapsed_ms()

    def settle(self, outcome: Outcome, detail: str = "") -> None:
        if self.outcome is None:
            self.outcome, self.detail = outcome, detail_of(detail)

    def hand_over(self) -> None:
        """The wake has gone to a program that does its own sending, so no receipt can follow."""
        self.measures["handed_over"] = True
        self.settle("unknown", "the wake was handed to the program, which does its own sending")

    def reopen(self) -> None:
        """A proposal has stopped waiting, so its turn gets a second and final outcome."""
        self.outcome, self.detail = None, ""

    def authorize(self, *records: AuthorizationRecord) -> None:
        self.room.journal.write(*map(self._authorization, records))

    def intend(self, action: Action, *also: Row) -> None:
        document = storable(to_json(action_document(action)))
        intent = EffectRow(self.request_id, document, None, None)
        self.room.journal.write(self._turn(), intent, *also, characters=len(document))

    def abort(self, *also: Row) -> None:
        self.room.journal.write(EffectRow(self.request_id, "{}", "aborted", None), *also)

    def conclude(self, delivery: Delivery, posted: Sequence[str], *also: Row) -> None:
        self.settle(delivery.status, delivery.detail)
        body = TransportBody(delivery=delivery.status, detail=self.detail or None)
        self.room.journal.write(
            self._turn(),
            self._receipt(TransportReceipt(request_id=self.request_id, body=body)),
            EffectRow(self.request_id, "{}", delivery.status, to_json(posted)),
            *also,
        )

    def close(self, receipt: Receipt | None = None) -> TurnRecord | None:
        """Store the outcome, with a last receipt. None if the turn never began."""
        if self.trigger_event_id is None:
            return None
        assert self.outcome is not None
        self.measures["total_ms"] = self._elapsed_ms()
        self.room.journal.write(self._turn(), *([self._receipt(receipt)] if receipt else []))
        return TurnRecord(
            request_id=self.request_id,
            agent=self.room.agent,
            room=self.room.room,
            trigger_event_id=self.trigger_event_id,
            started_at=self._started_at,
            outcome=self.outcome,
            detail=self.detail,
            **self.measures,
        )

    def _turn(self) -> TurnRow:
        assert self.trigger_event_id is not None
        return TurnRow(
            self.request_id,
            self.room.agent,
            self.room.room,
            self.trigger_event_id,
            self._started_at,
            self.outcome,
            self.detail,
            to_json(self.measures),
            self._saw_back_to,
        )

    def _receipt(self, receipt: Receipt) -> ReceiptRow:
        return ReceiptRow(self.request_id, receipt.stage, storable(to_json(dump(receipt))))

    def _authorization(self, record: AuthorizationRecord) -> AuthorizationRow:
        step = getattr(record, "authorization_path", record.kind)
        return AuthorizationRow(self.request_id, step, storable(to_json(dump(record))))

    def _elapsed_ms(self) -> float:
        return round((trio.current_time() - self._started) * 1000, 1)
