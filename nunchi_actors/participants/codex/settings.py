"""`kind = "codex"`."""

from attrs import field, frozen

from nunchi_actors.participants.agent_cli.confinement import confine
from nunchi_actors.participants.agent_cli.settings import ParticipantSettings, path
from nunchi_actors.ports import Setup

from .driver import Codex
from .isolation import PRODUCT


@frozen(kw_only=True)
class CodexSettings(ParticipantSettings):
    executable: str = field(default="codex", validator=path)

    def driver(self, setup: Setup, agent_id: str) -> Codex:
        confinement = confine(PRODUCT, self, setup, agent_id, "participant")
        return Codex(confinement, self.model, self.effort)
