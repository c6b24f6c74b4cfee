"""A waiting proposal as a direct message with two buttons.

Whatever came from the room or the agent is shown as JSON inside a code block, with backticks and
invisible characters escaped, so that it can neither format the card nor hide in it.
"""

import json
import unicodedata
from typing import Any

from attrs import frozen

from nunchi_actors.contract import seconds_of
from nunchi_actors.ports import Approval
from nunchi_actors.rules.text import shorten

from .ids import MALFORMED, Payload, message_behind
from .splitting import FENCE, MESSAGE_LIMIT

FILE_NAME = "proposal.json"
_PREFIX = "nunchi:"
_ROW, _BUTTON, _GREEN, _RED = 1, 2, 3, 4
_UNSEEN = ("Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp", "Zs")


@frozen
class Card:
    content: str
    file: bytes | None  # All of the proposal, when the message cannot hold it.


def card_for(approval: Approval, guild_id: str | None, *, has_buttons: bool) -> Card:
    facts: dict[str, Any] = {
        "agent": approval.agent,
        "capability": approval.capability,
        "resource": f"{approval.resource.kind} {approval.resource.id}",
        "requester": f"{approval.requester_name or 'unnamed'} ({approval.requester_id})",
        "origin_message": approval.origin.text,
        "operation": dict(approval.operation),
        **({"details": dict(approval.details)} if approval.details else {}),
        "digest": approval.digest,
    }
    heading = _heading(approval, guild_id, has_buttons)
    whole = inert_json(facts)
    if len(content := f"{heading}\n{FENCE}json\n{whole}\n{FENCE}") <= MESSAGE_LIMIT:
        return Card(content, None)
    names = ("agent", "capability", "resource", "requester", "origin_message")
    brief = "\n".join(f"{name}: {shorten(inert_json(facts[name]), 240)}" for name in names)
    notice = f"**The operation is too long to show here. Read all of it in {FILE_NAME}.**"
    return Card(f"{heading}\n{FENCE}\n{brief}\n{FENCE}\n{notice}", f"{whole}\n".encode())


def inert_json(value: object) -> str:
    """Indented JSON that still parses to `value`."""

    def shown(character: str) -> str:
        if character == "`":
            return "\\u0060"
        unseen = character not in " \n" and unicodedata.category(character) in _UNSEEN
        return json.dumps(character)[1:-1].replace("\x7f", "\\u007f") if unseen else character

    return "".join(map(shown, json.dumps(value, indent=1, ensure_ascii=False)))


def buttons(approval_id: str, *, disabled: bool = False) -> list[Payload]:
    row = [
        {
            "type": _BUTTON,
            "style": style,
            "label": verb.title(),
            "custom_id": f"{_PREFIX}{verb}:{approval_id}",
            "disabled": disabled,
        }
        for verb, style in (("approve", _GREEN), ("deny", _RED))
    ]
    return [{"type": _ROW, "components": row}]


def pressed(custom_id: str) -> tuple[str, bool] | None:
    """The approval's id and whether the button approves it. None for another program's button."""
    verb, _, approval_id = custom_id.removeprefix(_PREFIX).partition(":")
    if custom_id.startswith(_PREFIX) and verb in ("approve", "deny"):
        return approval_id, verb == "approve"
    return None


def is_card(message: Payload) -> bool:
    try:
        return pressed(message["components"][0]["components"][0]["custom_id"]) is not None
    except MALFORMED:
        return False


def _heading(approval: Approval, guild_id: str | None, has_buttons: bool) -> str:
    origin = f"{guild_id or '@me'}/{approval.room.id}/{message_behind(approval.origin.id)}"
    expiry = int(seconds_of(approval.expires_at) or 0)
    lines = [
        f"**An agent asks for your approval** because of https://discord.com/channels/{origin}",
        f"Proposal `{approval.id}` expires <t:{expiry}:R>.",
    ]
    if approval.duplicate_risk:
        lines.append("**An earlier try may have taken effect. Approving may do it twice.**")
    if not has_buttons:
        lines.append(f"Answer on the agent's machine: `nunchi-trio approve {approval.id}`")
    return "\n".join(lines)
