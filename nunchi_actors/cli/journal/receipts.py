"""`receipts`: the V2 receipts or authorization records, in the order they were written."""

from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any

import typer

from nunchi_actors.cli.options import AsJson, ConfigPath, ConfigPin, StateDirectory, find_state
from nunchi_actors.cli.output import complain, say, say_json
from nunchi_actors.cli.phrases import count
from nunchi_actors.rules.text import storable

from .opening import listing

Document = Mapping[str, Any]


def receipts(
    authorization: Annotated[
        bool, typer.Option("--authorization", help="The records of privileged actions instead.")
    ] = False,
    as_json: AsJson = False,
    request: Annotated[
        str | None, typer.Option(metavar="ID", parser=storable, help="Only this request.")
    ] = None,
    config: ConfigPath = None,
    config_sha256: ConfigPin = None,
    state_directory: StateDirectory = None,
) -> None:
    """List the V2 receipts, in order."""
    with listing(find_state(config, config_sha256, state_directory)) as reader:
        documents = reader.authorization(request) if authorization else reader.receipts(request)
        if as_json:
            say_json(documents)
            return
        if (first := next(documents, None)) is None:
            what = "authorization records" if authorization else "receipts"
            scope = "" if request is None else f" for the request {request}; `turns` shows the ids"
            complain(f"no {what}{scope}")
            return
        documents = chain([first], documents)
        if authorization:
            say(f"{d['request_id']}  {d['kind']:19}  {record_phrase(d)}" for d in documents)
        else:
            say(f"{d['request_id']}  {d['stage']:16}  {_receipt_phrase(d)}" for d in documents)


def _receipt_phrase(receipt: Document) -> str:
    body = receipt["body"]
    match receipt["stage"]:
        case "observation":
            size = f"{count(body['event_count'], 'event')}, {count(body['byte_count'], 'byte')}"
            return f"trigger {body['trigger_event_id']}, {size}"
        case "attention" if "error" in body:
            return f"error {body['error']['code']}: {body['error']['detail']}"
        case "attention" if "classifier_not_invoked" in body:
            return "bypassed"
        case "attention":
            return (
                f"{body['effective_disposition']}: {body['classifier']['name']} said"
                f" {body['classifier_disposition']}, valve {body['routing_audit']['valve']}"
            )
        case "participant-host":
            shown = count(len(body["delivered_event_ids"]), "event")
            return f"woken by {body['wake_source']}, shown {shown}, outcome {body['outcome']}"
    return ": ".join(body[key] for key in ("delivery", "detail") if body.get(key))


def record_phrase(record: Document) -> str:
    match record["kind"]:
        case "request":
            binding = record["binding"]
            return (
                f"{binding['capability']} on {binding['scope']['resource']['id']},"
                f" asked for by {binding['derived_requester']['actor_id']}"
            )
        case "decision":
            policy = record["policy_provenance"]
            return (
                f"{record['outcome']} ({record['reason']}) under policy {policy['policy_id']},"
                f" revision {policy['revision']}"
            )
        case "approval_challenge":
            return f"put to {', '.join(record['approver_ids'])} until {record['expires_at']}"
    return (
        f"approved by {record['authenticated_approver_id']};"
        f" the fresh check gave {record['recheck']['outcome']}"
    )
