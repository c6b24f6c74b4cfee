"""Loading a document by schema name, and checking several against each other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nunchi_actors.errors import ContractError

from .authorization import AuthorizationRecord
from .converter import structure
from .decisions import Decision, Judged
from .flows import check_flow
from .receipts import STAGES, Receipt
from .snapshots import AttentionRequest, Fetch, Page, Snapshot, Wake
from .within import check_citations, check_document, require

SCHEMAS: Mapping[str, Any] = {
    "attention-request": AttentionRequest,
    "attention-decision": Decision,
    "attention-receipt": Receipt,
    "context-continuation": Fetch | Page,
    "participant-wake": Wake,
    "privileged-action-authorization": AuthorizationRecord,
}


def load(schema: str, document: object) -> Any:
    """The attrs object for a JSON document. Raises `ContractError` with the broken rule."""
    loaded = _shape(schema, document)
    check_document(loaded)
    return loaded


def check(documents: Iterable[Mapping[str, Any]]) -> None:
    """Check `{"schema", "document"}` items, each alone and all of one request together."""
    require(isinstance(documents, Iterable), "check takes a list of items")
    by_request: dict[str | None, list[Any]] = defaultdict(list)
    for item in documents:
        labelled = isinstance(item, Mapping) and {"schema", "document"} <= item.keys()
        require(labelled, 'each item needs a "schema" and a "document"')
        loaded = _shape(item["schema"], item["document"])
        by_request[loaded.request_id].append(loaded)
    for request_id, related in by_request.items():
        try:
            _check_request(related)
        except ContractError as error:
            raise ContractError(f"request {request_id!r}: {error}") from None


def _shape(schema: str, document: object) -> Any:
    known = isinstance(schema, str) and schema in SCHEMAS
    require(known, f"unknown schema {schema!r}; the schemas are {', '.join(SCHEMAS)}")
    return structure(document, SCHEMAS[schema])


def _check_request(documents: Sequence[Any]) -> None:
    snapshots = [d for d in documents if isinstance(d, Snapshot)]
    for document in documents:
        check_document(document, self_actor_id=snapshots[0].self.actor_id if snapshots else None)
    stages = tuple(d.stage for d in documents if isinstance(d, Receipt))
    in_order = stages == STAGES[: len(stages)]
    require(in_order, f"receipt stages are skipped, repeated or out of order: {', '.join(stages)}")
    if records := [d for d in documents if isinstance(d, AuthorizationRecord)]:
        check_flow(records)
    for request in (s for s in snapshots if isinstance(s, AttentionRequest)):
        for decision in (d for d in documents if isinstance(d, Judged)):
            check_citations(decision.evidence_event_ids, decision.attention_advice, request.events)
    if snapshots:
        _check_pages(snapshots[-1], [d for d in documents if isinstance(d, Page)])


def _check_pages(snapshot: Snapshot, pages: Sequence[Page]) -> None:
    ids = [event.id for part in (snapshot.events, *(p.events for p in pages)) for event in part]
    require(len(ids) == len(set(ids)), "a page repeats an event of its request")
    room = (snapshot.room.id, snapshot.room.continuity_scope_id)
    for page in pages:
        require((page.room_id, page.continuity_scope_id) == room, "a page is of another room")
