"""One agent's Codex sessions: a directory for each, which holds a whole thread.

Codex's own forks keep needing their parent's file, and their ids are not known beforehand. So a
fork here is a copy of the parent's directory, in which Codex resumes the same thread.
"""

import json
import re
import shutil
import uuid
from collections.abc import Collection
from pathlib import Path

from attrs import frozen

from nunchi_actors.participants.agent_cli.driver import SessionLost
from nunchi_actors.participants.agent_cli.files import entries, make_private, remove
from nunchi_actors.ports import Usage

LOST = "the transcript of the old one is lost"


@frozen
class Thread:
    id: str
    usage: Usage  # Codex reports a thread's total, so a turn's use is a difference.


@frozen
class Threads:
    _directory: Path

    def new_id(self) -> str:
        return str(uuid.uuid4())

    def files(self, session_id: str) -> list[Path]:
        return [path for path in (self._directory / session_id).rglob("*") if path.is_file()]

    def discard(self, session_id: str) -> None:
        if re.fullmatch(r"[\w-]+", session_id):
            remove(self._directory / session_id)

    def keep_only(self, session_ids: Collection[str]) -> None:
        for path in entries(self._directory):
            if path.name not in session_ids:
                remove(path)

    def rollouts(self, session_id: str) -> Path:
        """What Codex gets as its `sessions` directory."""
        return self._directory / session_id / "rollouts"

    def create(self, session_id: str, parent_id: str | None) -> Thread | None:
        """Make the session, and return the thread that it continues."""
        make_private(self.rollouts(session_id))
        if parent_id is None:
            return None
        try:
            record = json.loads(self._record(parent_id).read_bytes())
            thread = Thread(record["id"], Usage(int(record["input"]), int(record["output"])))
            # Links stay links: followed here, one could carry any file into the sandbox.
            source, copy = self.rollouts(parent_id), self.rollouts(session_id)
            shutil.copytree(source, copy, symlinks=True, dirs_exist_ok=True)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise SessionLost(LOST) from None
        return thread

    def finish(self, session_id: str, thread: Thread) -> None:
        usage = thread.usage
        record = {"id": thread.id, "input": usage.input_tokens, "output": usage.output_tokens}
        self._record(session_id).write_text(json.dumps(record), encoding="utf-8")

    def _record(self, session_id: str) -> Path:
        return self._directory / session_id / "thread.json"
