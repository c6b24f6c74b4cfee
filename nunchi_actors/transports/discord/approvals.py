"""Puts a proposal before its approvers, each in a direct message."""

import json
import logging
from typing import TYPE_CHECKING, Any

import trio

from nunchi_actors.ports import PART_SECONDS, Approval

from . import cards
from .ids import MALFORMED, nonce_for, snowflake, user_behind
from .link import Link
from .paths import DIRECT_CHANNELS, MESSAGE, MESSAGES

if TYPE_CHECKING:
    from .client import Client

logger = logging.getLogger(__name__)

_SUPPRESS_EMBEDS = 1 << 2


async def ask_approvers(link: Link, approval: Approval, guild_id: str | None) -> None:
    """Runs until the proposal stops waiting, and then greys out its buttons."""
    # Discord sends every press in a direct message to shard 0, which knows only its own proposals.
    has_buttons = link.account.serves(None)
    card = cards.card_for(approval, guild_id, has_buttons=has_buttons)
    async with trio.open_nursery() as nursery:
        for user_id in filter(None, map(user_behind, approval.approver_ids)):
            nursery.start_soon(_ask, link, approval.id, user_id, card, has_buttons)


async def _ask(
    link: Link, approval_id: str, user_id: str, card: cards.Card, has_buttons: bool
) -> None:
    while not link.is_up or (client := link.client) is None:
        await link.wait_up()
    body = {
        "content": card.content,
        "components": cards.buttons(approval_id) if has_buttons else [],
        "allowed_mentions": {"parse": []},
        "flags": _SUPPRESS_EMBEDS,
        "nonce": nonce_for(f"{approval_id}/{user_id}", 0),
        "enforce_nonce": True,
    }
    posted = await _post(client, user_id, _with_file(body, card.file))
    if isinstance(posted, str):
        logger.warning(
            "cannot ask Discord user %s about proposal %s: %s; they must share a server with the"
            " bot and accept its direct messages, or use `nunchi-trio approvals`",
            *(user_id, approval_id, posted),
        )
        return
    try:
        await trio.sleep_forever()
    finally:
        if has_buttons and link.client is not None:
            options = {"json": {"components": cards.buttons(approval_id, disabled=True)}}
            link.client.request_nowait("PATCH", MESSAGE, options=options, **posted)


async def _post(client: "Client", user_id: str, options: dict[str, Any]) -> dict[str, str] | str:
    """Where the message is, or why there is none."""
    deadline = trio.current_time() + PART_SECONDS
    recipient = {"json": {"recipient_id": user_id}}
    answer = await client.perform("POST", DIRECT_CHANNELS, deadline=deadline, options=recipient)
    try:
        channel_id = snowflake(answer.body["id"])
        answer = await client.perform(
            "POST", MESSAGES, channel_id=channel_id, deadline=deadline, options=options
        )
        return {"channel_id": channel_id, "message_id": snowflake(answer.body["id"])}
    except MALFORMED:
        return answer.problem


def _with_file(body: dict[str, Any], file: bytes | None) -> dict[str, Any]:
    if file is None:
        return {"json": body}
    body = {**body, "attachments": [{"id": 0, "filename": cards.FILE_NAME}]}
    upload = {"filename": cards.FILE_NAME, "content_type": "application/json"}
    return {
        "form": [
            {"name": "payload_json", "value": json.dumps(body)},
            {"name": "files[0]", "value": file, **upload},
        ]
    }
