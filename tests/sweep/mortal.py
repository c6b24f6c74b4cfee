"""`nunchi-trio`, which sends itself SIGKILL just before or after one commit of its journal.

Usage: mortal.py before|after BOUNDARY EVENT_ID ARGUMENT...
"""

import os
import signal
import sys

from nunchi_actors.cli import main
from nunchi_actors.journal.sqlite import SqliteStore

EFFECT = "effects JOIN turns USING (request_id) WHERE trigger_event_id = ?"
# The commit that first makes such a row durable.
BOUNDARIES = {
    "event": "events WHERE id = ?",
    "turn": "turns WHERE trigger_event_id = ?",
    "intent": EFFECT,
    "result": f"{EFFECT} AND status IS NOT NULL",
}


def die_at(side, boundary, event_id):
    commit = SqliteStore.commit

    def fatal_commit(store):
        query = f"SELECT 1 FROM {BOUNDARIES[boundary]}"
        is_last = store.database.execute(query, (event_id,)).fetchall()
        if side == "after" or not is_last:
            commit(store)
        if is_last:
            os.kill(os.getpid(), signal.SIGKILL)

    SqliteStore.commit = fatal_commit


if __name__ == "__main__":
    die_at(*sys.argv[1:4])
    del sys.argv[1:4]
    main()
