"""One agent's sessions, in a configuration directory that it shares with others.

A transcript is `projects/<folder>/<session id>.jsonl`. The program derives the folder from the
working directory, but finds a session in any folder. So that an agent still knows its own after
the state directory has moved, each of its session ids starts with the agent's key.
"""

import os
import re
import uuid
from collections.abc import Collection
from pathlib import Path

from attrs import frozen

from nunchi_actors.participants.agent_cli.files import own_entries, remove
from nunchi_actors.participants.agent_cli.program import AgentProgram


@frozen
class Transcripts:
    _program: AgentProgram

    def new_id(self) -> str:
        key = self._program.agent_key
        return str(uuid.UUID(key + uuid.uuid4().hex[len(key) :]))

    def files(self, session_id: str) -> list[Path]:
        paths = (folder / f"{session_id}.jsonl" for folder in self._folders())
        return [path for path in paths if path.is_file()]

    def discard(self, session_id: str) -> None:
        if re.fullmatch(r"[\w-]+", session_id):
            for folder in self._folders():
                remove(folder / f"{session_id}.jsonl")
                remove(folder / session_id)

    def keep_only(self, session_ids: Collection[str]) -> None:
        key, kept = self._program.agent_key, set(session_ids)
        for folder in self._folders():
            for path in own_entries(folder):
                ours = path.name.replace("-", "").startswith(key) or f"-{key}-" in folder.name
                if ours and path.name.partition(".")[0] not in kept:
                    remove(path)

    def _folders(self) -> list[Path]:
        folders = own_entries(self._program.login_directory / "projects")
        return [folder for folder in folders if not folder.is_symlink()]


def remove_dead_registrations(login_directory: Path) -> None:
    """The program lists itself in `sessions/<pid>.json`, and stays listed if it is killed."""
    for path in own_entries(login_directory / "sessions"):
        if (found := re.match(r"(\d{1,9})\.", path.name)) and not _is_running(int(found[1])):
            remove(path)


def _is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except OSError:
        return False
    return True
