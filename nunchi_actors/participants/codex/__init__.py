"""`kind = "codex"`: headless Codex, without tools, as a participant."""

from attrs import field, frozen

from nunchi_actors.participants.agent_cli.settings import ParticipantSettings, is_executable
from nunchi_actors.ports import Setup

from .driver import Codex
from .isolation import PRODUCT


@frozen(kw_only=True)
class CodexSettings(ParticipantSettings):
    executable: str = field(default="codex", validator=is_executable)

    def driver(self, setup: Setup, agent_id: str) -> Codex:
        program = self.program(PRODUCT, setup, agent_id, "participant")
        return Codex(program, self.model, self.effort)
