"""The configuration that `run` uses when there is no file: one agent, shaped by a few options."""

from typing import Any

NAME = "Nunchi"
INSTRUCTIONS = (
    "You are a friendly, knowledgeable member of this chat. Answer briefly and plainly,"
    " and say so when you do not know."
)


def quick_document(
    *,
    participant: dict[str, Any] | None = None,
    attention: dict[str, Any] | None = None,
    transport: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """A document for `from_document`. Each argument is that table of the one agent."""
    agent = {
        "id": NAME,
        "names": [NAME],
        "instructions": INSTRUCTIONS,
        "participant": participant or {"kind": "embedded"},
        "attention": attention,
        "transport": transport,
    }
    return {"agents": [agent]}
