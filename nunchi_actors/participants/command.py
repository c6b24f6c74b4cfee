"""An agent that is any program."""

from collections.abc import Sequence

from attrs import frozen

from nunchi_actors.models.checking import check_participant
from nunchi_actors.models.command import Command
from nunchi_actors.models.dialogue import take_turn
from nunchi_actors.models.prompts import participant_data
from nunchi_actors.models.settings import CommandKeys
from nunchi_actors.ports import Action, Finding, Participant, Setup, Turn
from nunchi_actors.processes import Launcher
from nunchi_actors.processes.sandbox import NetworkKeys

from .confined_command import ConfinedCommand


class CommandParticipant:
    def __init__(self, command: Command) -> None:
        self._command = command

    async def __call__(self, turn: Turn) -> Action | None:
        data = {"instructions": turn.instructions, **participant_data(turn)}
        label = turn.wake.self.participant_id
        return await take_turn(turn, lambda rounds: self._command.ask(data, rounds, label=label))


@frozen(kw_only=True)
class CommandParticipantSettings(CommandKeys, NetworkKeys):
    def build(self, setup: Setup, agent_id: str) -> Participant:
        command = self.command(setup, Launcher(setup.process_slots))
        if sandbox := self.sandbox(setup):
            return ConfinedCommand(command, sandbox, CommandParticipant)
        return CommandParticipant(command)

    async def check(self, setup: Setup, agent_id: str) -> Sequence[Finding]:
        subject = f"participant command {self.argv[0]}"
        return await check_participant(lambda: self.build(setup, agent_id), agent_id, subject)
