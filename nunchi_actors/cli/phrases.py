"""Short phrases that several commands share."""

import time
from typing import TYPE_CHECKING

from nunchi_actors.rules.text import shorten

if TYPE_CHECKING:
    from nunchi_actors.journal import TurnRecord


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 999.5 else f"{milliseconds / 1000:.1f} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def scope(agent: str | None, room: str | None) -> str:
    return f"{agent or 'all agents'} in {room or 'all rooms'}"


def cost(milliseconds: float | None, tokens: int) -> str:
    """A parenthesis with a leading space, or nothing if there is nothing to say."""
    parts = [] if milliseconds is None else [duration(milliseconds)]
    parts += [count(tokens, "token")] if tokens else []
    return f" ({', '.join(parts)})" if parts else ""


def _attention(turn: "TurnRecord") -> str:
    if turn.disposition is None:
        return ""
    if turn.disposition == "BYPASS":
        return "attention off"
    verdict = "failed" if turn.disposition == "ERROR" else turn.disposition
    valve = f" by {turn.valve}" if turn.valve in ("margin-defer", "policy-defer") else ""
    reasons = f": {shorten('; '.join(turn.reasons), 200)}" if turn.reasons else ""
    return f"attention {verdict}{valve}{reasons}"


def own_detail(turn: "TurnRecord") -> str:
    """The turn's detail, unless it only repeats attention's reasons."""
    return "" if turn.detail in ("; ".join(turn.reasons), *turn.reasons) else turn.detail


def cause(turn: "TurnRecord") -> str:
    """Why a turn ended as it did, in one phrase."""
    detail = own_detail(turn)
    has_reasons = turn.reasons and "; ".join(turn.reasons) in detail
    parts = (shorten(detail, 400), "" if has_reasons else _attention(turn))
    return "; ".join(filter(None, parts))


def decision_line(turn: "TurnRecord") -> str:
    others = len(turn.new_event_ids) - 1
    trigger = turn.trigger_event_id + (f" +{others}" if others > 0 else "")
    because = f"; {phrase}" if (phrase := cause(turn)) else ""
    spent = cost(turn.total_ms, turn.input_tokens + turn.output_tokens)
    return f"{turn.agent} in {turn.room} on {trigger}: {turn.outcome}{because}{spent}"
