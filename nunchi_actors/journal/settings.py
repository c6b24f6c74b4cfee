"""What an operator has set while running, and what must outlast a restart."""

import json
from typing import Any

from .statements import Write
from .writer import Journal


async def load_setting(journal: Journal, name: str, default: Any) -> Any:
    query = "SELECT value FROM settings WHERE name = ?"
    rows = await journal.read(lambda database: database.execute(query, (name,)).fetchall())
    return json.loads(rows[0][0]) if rows else default


async def save_setting(journal: Journal, name: str, value: object) -> None:
    """Returns once it is durable."""
    journal.write((Write.SETTING, (name, json.dumps(value))))
    await journal.flush()
